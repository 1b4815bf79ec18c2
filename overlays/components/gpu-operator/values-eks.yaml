# The image brings driver, fabric manager and toolkit. No driver container exists for Amazon Linux 2023.
driver:
  enabled: false
toolkit:
  enabled: false
