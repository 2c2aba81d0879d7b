# nginx before three web servers. Change VERSION and upgrade it: no request fails.
#   skerry start website.yaml
#   skerry endpoints website proxy
#   skerry upgrade website website.yaml
name: website
roles:
  web:
    command: [python, web.py, "${instance.host}", "${port.http}"]
    instances: 3
    files: [web.py]
    env: {VERSION: 1}
    ports: [http]
    ready: {http: /}
  proxy:
    command: [nginx, -p, ., -e, stderr, -c, nginx.conf]
    templates: [nginx.conf.j2]
    after: [web]
    on_change: SIGHUP  # nginx reads its new configuration without dropping a connection
    ports: [http]
    ready: {http: /}
    stop: {signal: SIGQUIT}
