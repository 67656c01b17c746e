# A Llama Stack server that holds only the csoai provider, on loopback, with SQLite.
# Choose the port with `llama stack run --port`.
version: 2
distro_name: csoai
apis: [eval]
providers:
  eval:
    - provider_id: csoai
      provider_type: remote::csoai
      module: csoai_extras.llamastack
      config:
        did_json: ${env.CSOAI_DID_JSON:=./did.json}
        bundle_roots:
          - ${env.CSOAI_BUNDLE_ROOT:=.}
storage:
  backends:
    kv_default:
      type: kv_sqlite
      db_path: ${env.SQLITE_STORE_DIR:=~/.llama/distributions/csoai}/kvstore.db
    sql_default:
      type: sql_sqlite
      db_path: ${env.SQLITE_STORE_DIR:=~/.llama/distributions/csoai}/sql_store.db
server:
  host: 127.0.0.1 # Without this line the stack listens on every interface.
