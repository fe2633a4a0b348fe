# This overlay on docker-compose.yml gives the workers PyTorch and the machine's NVIDIA GPUs. It needs the NVIDIA
# Container Toolkit. Add this line to .env, and set PARAPH_PROCESSES to at most 4 for each GPU:
#
#   COMPOSE_FILE=docker-compose.yml:deploy/compose.gpu.yml
services:
  worker:
    build:
      args:
        EXTRAS: "[torch]"
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
