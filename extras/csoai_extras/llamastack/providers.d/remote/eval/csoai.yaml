# The provider's description. `external_providers_dir` reads it directly, and `module:` through provider.py.
adapter_type: csoai
description: Verifies signed evidence batches offline and reports each event's state word.
module: csoai_extras.llamastack
config_class: csoai_extras.llamastack.config.CsoaiConfig
api_dependencies: [inspect] # Always present. It holds the server's configuration.
pip_packages: [] # csoai-min[llamastack] is installed from its checkout, and brings all that is needed.
