# mixed.toml, as YAML.

stores:
  default:                        # serves every name that no route matches
    backend: redis
    endpoints: ["127.0.0.1:6379"]
    namespace: shop
  money:
    backend: etcd
    endpoints: ["127.0.0.1:2379"]
    namespace: shop
    generation: 1

routes:                           # the longest matching prefix wins
  - prefix: payments/
    store: money
    require: cp
    max_hold: 5m
