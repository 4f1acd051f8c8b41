service: sandpit-e2b

provider:
  name: aws

# A sandbox's name is its template's. These two are the SDKs' defaults.
sandboxes:
  base:
    artifact: ./sandbox
    command: none
    setuid: true # for sudo

  code-interpreter-v1:
    artifact: ./sandbox
    setuid: true
    hooks:
      port: 49999
      ready: { timeout: 120 } # the snapshot waits until pandas and matplotlib are loaded
      run: { timeout: 30 } # brings the sandbox's variables
