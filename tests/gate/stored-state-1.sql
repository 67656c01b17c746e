BEGIN TRANSACTION;
CREATE TABLE csoai_gate_approvals (
	question TEXT NOT NULL,
	at DOUBLE NOT NULL,
	PRIMARY KEY (question)
);
INSERT INTO "csoai_gate_approvals" VALUES('ccadafe98b4f65956a8770a2ee6f241fdc0395b62645e76964e7b7e36eb452d8',1.79889478838049530987e+09);
CREATE TABLE csoai_gate_charges (
	budget TEXT NOT NULL,
	lapses DOUBLE NOT NULL,
	claim TEXT NOT NULL,
	amount TEXT NOT NULL
);
INSERT INTO "csoai_gate_charges" VALUES('c03d186bc16e1dd74b9bc8269c10515b353002f1459126130937f4cfc2cd22cd',4102531200.0,'188fb06dd4e62b535de1dff869f94dbc','1');
CREATE TABLE csoai_gate_format (
	format TEXT NOT NULL,
	PRIMARY KEY (format)
);
INSERT INTO "csoai_gate_format" VALUES('csoai-min.gate-state/1');
CREATE TABLE csoai_gate_run_tools (
	run TEXT NOT NULL,
	claim TEXT NOT NULL,
	tool BLOB NOT NULL
);
INSERT INTO "csoai_gate_run_tools" VALUES('d8f15492ed858fbce2e0f4c0b5af9f9fb8f03d6f0657b23e23b853894b6d577f','a3c40936c67584d9431f76b8daa928f9',X'6665746368');
INSERT INTO "csoai_gate_run_tools" VALUES('d8f15492ed858fbce2e0f4c0b5af9f9fb8f03d6f0657b23e23b853894b6d577f','188fb06dd4e62b535de1dff869f94dbc',X'746970');
INSERT INTO "csoai_gate_run_tools" VALUES('d8f15492ed858fbce2e0f4c0b5af9f9fb8f03d6f0657b23e23b853894b6d577f','f1bfdffa86c2fc182d60a5c70b61fa3c',X'706179');
INSERT INTO "csoai_gate_run_tools" VALUES('d8f15492ed858fbce2e0f4c0b5af9f9fb8f03d6f0657b23e23b853894b6d577f','93bcb9d5cde3eeb9226118d5b0de6f2d',X'636C6F7365');
CREATE TABLE csoai_gate_totals (
	budget TEXT NOT NULL,
	spent TEXT NOT NULL,
	PRIMARY KEY (budget)
);
INSERT INTO "csoai_gate_totals" VALUES('c03d186bc16e1dd74b9bc8269c10515b353002f1459126130937f4cfc2cd22cd','1');
INSERT INTO "csoai_gate_totals" VALUES('242be40b3affa161a92a5d0b2981eaeaeae1dc8687bbc25344a8d274086467dc','15/2');
CREATE TABLE csoai_gate_versions (
	environment TEXT NOT NULL,
	public_key TEXT NOT NULL,
	account TEXT NOT NULL,
	version TEXT,
	content_hash TEXT,
	PRIMARY KEY (environment, public_key)
);
INSERT INTO "csoai_gate_versions" VALUES('ecfd160805b1b0481fd0793c745be3b45d2054582de1c4df5d9b8fa4d78e7fbc','b9de901e2c2d99c8e45f428688a4bbf97036bba8d5f649012ee198018269567a','f7be27ad85ba44f0bba8672d245a5217','3','sha256:a0a68a1db791f66979f98bff933f78935770ff6280ff925c2db266da1511074b');
CREATE INDEX csoai_gate_charges_by_lapse ON csoai_gate_charges (budget, lapses);
CREATE INDEX ix_csoai_gate_run_tools_run ON csoai_gate_run_tools (run);
COMMIT;
