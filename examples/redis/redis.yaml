# Redis that keeps its keys through a crash, a stop and a start.
#   skerry start redis.yaml
#   skerry endpoints redis
name: redis
roles:
  server:
    command: >-
      redis-server --bind ${instance.host} --port ${port.main} --dir ${instance.data}
      --appendonly yes --appendfsync always
    ports: [main]
    ready:
      command: redis-cli -h ${instance.host} -p ${port.main} ping | grep PONG
