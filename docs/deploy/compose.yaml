# Three nodes on one host: docker compose --file docs/deploy/compose.yaml up --detach
name: waypost

x-image: &image
  image: waypost
  pull_policy: never

x-node: &node
  <<: *image
  restart: unless-stopped
  # The node bounds its own drain, at 20 s.
  stop_grace_period: 30s

x-joiner: &joiner
  <<: *node
  depends_on:
    invite:
      condition: service_completed_successfully

services:
  node1:
    <<: *node
    build:
      context: ../..
      dockerfile: docs/deploy/Dockerfile
    pull_policy: build
    command: [serve, --name, node1, --advertise, node1]
    volumes: [node1:/var/lib/waypost]
    ports: ["127.0.0.1:7460:7460/udp"]

  # Leaves an invite for each of the others. On later starts they are there already, and node1, which
  # then has no quorum on its own, is not asked.
  invite:
    <<: *image
    depends_on: [node1]
    entrypoint: [sh, -ec]
    command:
      - |
        umask 077
        for node in node2 node3; do
          tries=0
          until [ -s /invites/$$node ] || waypost cluster invite --relay node1:7460 > /invites/$$node; do
            tries=$$((tries + 1))
            [ $$tries -lt 30 ]
            sleep 1
          done
        done
    volumes: [node1:/var/lib/waypost:ro, invites:/invites]

  node2:
    <<: *joiner
    command: [serve, --name, node2, --advertise, node2, --join, "@/invites/node2"]
    volumes: [node2:/var/lib/waypost, invites:/invites:ro]
    ports: ["127.0.0.1:7470:7460/udp"]

  node3:
    <<: *joiner
    command: [serve, --name, node3, --advertise, node3, --join, "@/invites/node3"]
    volumes: [node3:/var/lib/waypost, invites:/invites:ro]
    ports: ["127.0.0.1:7480:7460/udp"]

volumes:
  node1:
  node2:
  node3:
  invites:
