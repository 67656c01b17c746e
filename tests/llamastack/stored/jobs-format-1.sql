-- A job store in format 1. Every later release must open it. Never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE csoai_job_pieces (
	job TEXT NOT NULL,
	number INTEGER NOT NULL,
	data BLOB NOT NULL,
	PRIMARY KEY (job, number)
);
INSERT INTO "csoai_job_pieces" VALUES('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa',0,CAST('{"bundle":"batches/1-valid","verification":"VALID","state":"CONSISTENT","event_id":"sha256:c69f27766d9e0c65eeb776a3b7d49f95d8e7b3fcb3574d53ef80936b7514e4ff","subject":"https://calendar.example.org/mcp","method":"count-tools","reason":"batch.json and events.jsonl are as signed","signer":"did:web:fixtures.invalid#test-key","value":4},{"bundle":"batches/1-valid","verification":"VALID","state":"DIVERGENT","event_id":"sha256:58855d548add66df8c79ebf81528487c5c9ed909290b003454a4bfdfdf1bc0a2","subject":"https://payments.example.org/mcp","method":"count-tools","reason":"batch.json and events.jsonl are as signed","signer":"did:web:fixtures.invalid#test-key","value":6},{"bundle":"batches/1-valid","verification":"VALID","state":"UNMEASURED","event_id":"sha256:bcd31daa215901a5ae81356ac5ff3b419a1014100de5b457283ab33d81c4aff4","subject":"https://archive.example.org/mcp","method":"count-tools","reason":"batch.json and events.jsonl are as signed","signer":"did:web:fixtures.invalid#test-key"},{"bundle":"batches/2-tampered","verification":"INVALID","state":"INVALID","event_id":null,"subject":null,"method":null,"reason":"events.jsonl differs from what was signed (events.jsonl line 2: its event_id is not the digest of its content)","signer":null},{"bundle":"batches/3-unknown-key","verification":"UNVERIFIABLE_KEY","state":"UNVERIFIABLE_KEY","event_id":null,"subject":null,"method":null,"reason":"batch.signed.json: no pinned DID document has the Ed25519 key ''did:web:stranger.invalid#test-key''","signer":null}' AS BLOB));
CREATE TABLE csoai_jobs (
	id TEXT NOT NULL,
	format INTEGER NOT NULL,
	benchmark TEXT NOT NULL,
	status TEXT NOT NULL,
	owner TEXT NOT NULL,
	touched DOUBLE NOT NULL,
	outcome TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "csoai_jobs" VALUES('aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa',1,'sample','completed','another-machine 1',1700000000.0,'{"counts": {"state_counts": {"CONSISTENT": 1, "DIVERGENT": 1, "UNMEASURED": 1, "INVALID": 1, "UNVERIFIABLE_KEY": 1}, "verification_counts": {"VALID": 1, "INVALID": 1, "UNVERIFIABLE_KEY": 1}}, "bytes": 1509}');
INSERT INTO "csoai_jobs" VALUES('bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb',1,'sample','failed','another-machine 1',1700000000.0,'{"reason": "the verifying process was killed, perhaps for lack of memory"}');
INSERT INTO "csoai_jobs" VALUES('cccccccccccccccccccccccccccccccc',1,'sample','cancelled','another-machine 1',1700000000.0,'{}');
INSERT INTO "csoai_jobs" VALUES('dddddddddddddddddddddddddddddddd',1,'sample','in_progress','another-machine 1',1700000000.0,NULL);
COMMIT;
