-- A journal of version 2, which every later release must read. Never edit it.
PRAGMA application_id = 1835233387;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL, expires_at REAL);
INSERT INTO "records" VALUES('journal/header','{"version": 2, "salt": "b000c3b71d8d0a7856babfd72fc2df06", "created": 1798682178.651453, "tools": {"pay": "keys", "quote": "arguments"}}',NULL);
INSERT INTO "records" VALUES('journal/call/b17ea6e88f92eb6e15c30c290379a76f','["done","pay","a","49d8acfb91c98b012db85c740258fb91","929a7d860924e2f3:f7ba6574588f10df","3ac2b5457dde5da4",1,1798682178675,null,null,null]
[{"content":[{"type":"text","text":"0"}],"structuredContent":{"result":0},"resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"bank","version":"0.0.0"}}},null]',NULL);
INSERT INTO "records" VALUES('journal/call/2e77006fd699c95b94468ce4b8aede58','["unknown","pay","c","240deeb6d9ad5ab8222403044ceeb119","929a7d860924e2f3:f7ba6574588f10df","3ac2b5457dde5da4",2,1798682178693,null,null,null]
[null,["MCPError",null,{}]]',NULL);
INSERT INTO "records" VALUES('journal/sheet/dec44fd1299c2f5b59b6d605e4262f9a','{"keyed_by": {"columns": ["order"]}, "conversions": [{"schema": {"type": "object", "properties": {"order": {"type": "string"}, "cents": {"type": "integer"}}, "additionalProperties": false}}]}',NULL);
INSERT INTO "records" VALUES('journal/call/6141e1c97993eb74bc4e3b51d4171628','["failed","pay","b","9222b82123673d4cabe06965dd9c4206","929a7d860924e2f3:f7ba6574588f10df","b766532f6b309cb6",1,1798682178741,null,null,null]
[{"content":[{"type":"text","text":"Declined."}],"isError":true,"resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"bank","version":"0.0.0"}}},null]',NULL);
INSERT INTO "records" VALUES('journal/call/c064ad58c09f12016c271dab3806e3cd','["done","pay","d","da4e1891f2fc440c382438319ac7bfc6","929a7d860924e2f3:f7ba6574588f10df","b766532f6b309cb6",2,1798682178741,null,null,null]
[{"content":[{"type":"text","text":"3"}],"structuredContent":{"result":3},"resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"bank","version":"0.0.0"}}},null]',NULL);
INSERT INTO "records" VALUES('journal/sheet/ed55039ae9312002e80a30ec36f327fb','{"owner": "929a7d860924e2f3:f7ba6574588f10df", "conversions": [{"schema": {"type": "object", "properties": {"order": {"type": "string"}, "cents": {"type": "integer"}}, "additionalProperties": false}}]}',NULL);
INSERT INTO "records" VALUES('journal/sheet/ed55039ae9312002e80a30ec36f327fb/0','{"75d739493419bc65c0ca23a54ddf8b50": 2}',NULL);
INSERT INTO "records" VALUES('journal/row/75d739493419bc65c0ca23a54ddf8b50/0','["done","quote",null,"75d739493419bc65c0ca23a54ddf8b50","929a7d860924e2f3:f7ba6574588f10df","c3711615e69fd94a",1,1798682178766,null,null,null]
[{"content":[{"type":"text","text":"4"}],"structuredContent":{"result":4},"resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"bank","version":"0.0.0"}}},null]',NULL);
INSERT INTO "records" VALUES('journal/row/75d739493419bc65c0ca23a54ddf8b50/1','["done","quote",null,"75d739493419bc65c0ca23a54ddf8b50","929a7d860924e2f3:f7ba6574588f10df","c3711615e69fd94a",2,1798682178766,null,null,null]
[{"content":[{"type":"text","text":"5"}],"structuredContent":{"result":5},"resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"bank","version":"0.0.0"}}},null]',NULL);
INSERT INTO "records" VALUES('journal/call/661ce49ac50da08dd864d9a96c81d45e','["done","pay","f","b65f515346ebfc33525c672e37dcb37c","929a7d860924e2f3:f7ba6574588f10df","516fb2f9a98b5f04",1,1798696700094,null,null,null,"13d01a1016bb140b62ee9efc65ef5dee"]
[{"content":[{"type":"text","text":"0"}],"structuredContent":{"result":0},"resultType":"complete","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"bank","version":"0.0.0"}}},null]',NULL);
CREATE INDEX by_expiry ON records (expires_at);
COMMIT;
