apiVersion: v2
name: usage-gateway
description: A reverse proxy for LLM APIs whose token counts can be billed from
version: 0.6.0
appVersion: 0.6.0
