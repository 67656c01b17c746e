-- The stack's store, with csoai:declared-benchmarks:v1. Every later release must open it. Never regenerate it.
BEGIN TRANSACTION;
CREATE TABLE kvstore (
                        key TEXT PRIMARY KEY,
                        value TEXT,
                        expiration TIMESTAMP
                    );
INSERT INTO "kvstore" VALUES('distributions:registry:v10::benchmark:kept','{"identifier":"kept","provider_resource_id":"kept","provider_id":"csoai","type":"benchmark","owner":null,"source":"via_register_api","dataset_id":"kept","scoring_functions":["csoai::state"],"metadata":{"bundles":["batches/1-valid"]}}',NULL);
INSERT INTO "kvstore" VALUES('distributions:registry:v10::benchmark:removed','{"identifier":"removed","provider_resource_id":"removed","provider_id":"csoai","type":"benchmark","owner":null,"source":"via_register_api","dataset_id":"removed","scoring_functions":["csoai::state"],"metadata":{"bundles":["batches"]}}',NULL);
INSERT INTO "kvstore" VALUES('csoai:declared-benchmarks:v1','["kept", "removed"]',NULL);
INSERT INTO "kvstore" VALUES('distributions:registry:v10::benchmark:posted','{"identifier":"posted","provider_resource_id":"posted","provider_id":"csoai","type":"benchmark","owner":null,"source":"via_register_api","dataset_id":"posted","scoring_functions":["csoai::state"],"metadata":{"bundles":["batches"],"fail_on":["DIVERGENT"],"description":"Registered over HTTP."}}',NULL);
COMMIT;
