site_name: django-safe-mail
site_description: A transactional outbox for Django email that never sends twice.
theme:
  name: mkdocs
  color_mode: auto
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Quick start: index.md
  - Using it:
      - How it works: how-it-works.md
      - Sending mail: sending.md
      - Blocking and unsubscribing: blocking.md
      - SMTP: smtp.md
      - Providers: providers.md
      - The gateway protocol: gateway.md
      - Reviewing uncertain mail: reviewing.md
      - Production: production.md
      - Monitoring: monitoring.md
      - Development and staging: staging.md
      - Copies and backups: copies.md
      - Testing: testing.md
      - Moving from another queue: moving.md
  - Reference:
      - Settings: settings.md
      - API and commands: api.md
      - Performance: performance.md
      - Architecture: architecture.md
