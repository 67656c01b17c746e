schema: csoai-min.policy/1
tools:
  lookup_order: allow
  read_file:
    require: within(args.file_path, "/handbook")
    record: [file_path]
  send_email:
    require: args.to.matches("^[a-z0-9._-]+@example[.]org$")
    record: [to]
  refund:
    require: args.amount > 0 && args.amount <= 5000
    ask_if: args.amount > 100
    budgets:
      - {max: 3, per: run}
    record: [order, amount]
