openapi: 3.1.0
info:
  title: sandpit's own routes
  version: "1"
  description: |
    What `sandpit dev`, `sandpit serve` and a fleet add to the AWS Lambda MicroVMs API. AWS has none of these.
    A server with keys wants each request signed with Signature Version 4, for the service `lambda`.
    A confined key finds only its own MicroVMs and saves: any other is unknown to it.
servers:
  - url: http://127.0.0.1:9100/sandpit/v1
    description: sandpit dev
security: [{}, { sigv4: [] }]

paths:
  /microvms:
    post:
      operationId: LaunchMicrovm
      summary: RunMicrovm with a name, labels, variables, egress rules and more. It answers before the MicroVM runs.
      requestBody: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/Launch" } } } }
      responses:
        "200":
          description: The new MicroVM or, with reuse, the one that had the name, in whatever state it is.
          content:
            application/json:
              schema:
                allOf: [{ $ref: "#/components/schemas/Microvm" }]
                required: [launched]
                properties:
                  launched: { type: boolean, description: False for one that existed already. }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: SearchMicrovms
      summary: List MicroVMs, by label or image.
      parameters:
        - { name: label, in: query, description: "KEY=VALUE. With several, all must match.", schema: { type: array, items: { type: string } } }
        - { name: image, in: query, description: An image's ARN or name., schema: { type: string } }
        - { name: all, in: query, description: Include terminated ones., schema: { type: boolean, default: false } }
        - { name: maxResults, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 1000 } }
        - { name: nextToken, in: query, description: That of an earlier reply., schema: { type: string } }
      responses:
        "200":
          description: Newest first.
          content:
            application/json:
              schema:
                type: object
                required: [microvms]
                properties:
                  microvms: { type: array, items: { $ref: "#/components/schemas/Microvm" } }
                  nextToken: { type: string, description: Left out of the last page. }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}:
    parameters: [{ $ref: "#/components/parameters/microvm" }]
    get:
      operationId: DescribeMicrovm
      summary: Describe a MicroVM, or find one by its name.
      responses:
        "200": { $ref: "#/components/responses/Microvm" }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/deadline:
    parameters: [{ $ref: "#/components/parameters/microvm" }]
    post:
      operationId: ExtendMicrovm
      summary: Move the deadline, later or sooner.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [seconds]
              properties:
                seconds: { type: integer, minimum: 1, description: "From now, and at most the server's longest lifetime." }
      responses:
        "200": { $ref: "#/components/responses/Microvm" }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/exec:
    parameters: [{ $ref: "#/components/parameters/microvm" }]
    post:
      operationId: Exec
      summary: Run a command to its end. If the caller hangs up, its process group is killed.
      requestBody: { $ref: "#/components/requestBodies/Command" }
      responses:
        "200": { $ref: "#/components/responses/Output" }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/commands:
    parameters: [{ $ref: "#/components/parameters/microvm" }]
    post:
      operationId: StartCommand
      summary: Start a detached command.
      requestBody: { $ref: "#/components/requestBodies/Command" }
      responses:
        "200":
          description: It has started.
          content: { application/json: { schema: { $ref: "#/components/schemas/CommandStatus" } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: ListCommands
      summary: List the commands that run, and the latest detached ones that have ended.
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [commands]
                properties:
                  commands: { type: array, items: { $ref: "#/components/schemas/CommandStatus" } }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/commands/{command}:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/command" }]
    get:
      operationId: ReadCommand
      summary: Read a command's output.
      parameters:
        - { name: offset, in: query, description: The nextOffset of an earlier reply., schema: { type: integer, minimum: 0, default: 0 } }
        - { name: follow, in: query, description: Wait for its end., schema: { type: boolean, default: false } }
        - { name: encoding, in: query, schema: { $ref: "#/components/schemas/Encoding" } }
      responses:
        "200": { $ref: "#/components/responses/Output" }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/commands/{command}/stdin:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/command" }]
    post:
      operationId: WriteCommand
      summary: Send up to 4 MiB of input to a command that has openStdin.
      parameters:
        - { name: close, in: query, description: End its input afterwards., schema: { type: boolean, default: false } }
      requestBody: { content: { application/octet-stream: {} } }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/commands/{command}/signal:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/command" }]
    post:
      operationId: SignalCommand
      summary: Signal a command's process group.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                signal: { enum: [HUP, INT, QUIT, KILL, USR1, USR2, TERM, CONT, STOP], default: KILL }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/commands/{command}/resize:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/command" }]
    post:
      operationId: ResizeCommand
      summary: Set the size of a command's terminal.
      requestBody: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/TerminalSize" } } } }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }

  /microvms/{microvm}/file:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/path" }]
    get:
      operationId: GetFile
      summary: Read a file or a part of it, following links.
      parameters:
        - { name: offset, in: query, description: A negative one counts back from the end. Past the end the body is empty., schema: { type: integer } }
        - { name: length, in: query, description: The most bytes to send. By default all the rest., schema: { type: integer, minimum: 0 } }
        - name: Range
          in: header
          description: One range of bytes, in place of offset and length. One that has none of the file gets RangeNotSatisfiableException (416).
          schema: { type: string, examples: [bytes=0-99, bytes=100-, bytes=-100] }
      responses:
        "200":
          description: Its content.
          headers:
            X-Sandpit-Error: { $ref: "#/components/headers/LateError" }
            X-Sandpit-File-Size: { description: "The whole file's size, if a part was asked for.", schema: { type: integer } }
          content: { application/octet-stream: {} }
        "206":
          description: The part that Range asked for.
          headers: { X-Sandpit-Error: { $ref: "#/components/headers/LateError" }, Content-Range: { schema: { type: string } } }
          content: { application/octet-stream: {} }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: PutFile
      summary: Make a file and its parents, or replace one once all the content has arrived.
      parameters:
        - { name: mode, in: query, description: "Permissions in octal. By default the old file's, or 0644.", schema: { type: string } }
        - { $ref: "#/components/parameters/fileOwner" }
      requestBody: { content: { application/octet-stream: {} } }
      responses:
        "200": { $ref: "#/components/responses/Uploaded" }
        default: { $ref: "#/components/responses/Error" }
    delete:
      operationId: RemoveFile
      summary: Remove a file, a link or an empty directory.
      parameters:
        - { name: recursive, in: query, description: Also remove a directory that is not empty., schema: { type: boolean } }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/move:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/path" }]
    post:
      operationId: MoveFile
      summary: Give a file, a link or a directory a new path, and make the parents of that.
      parameters:
        - { name: to, in: query, required: true, description: The new path. Only a file or a link may replace what is there., schema: { type: string } }
      responses:
        "200":
          description: What is now at the new path.
          content: { application/json: { schema: { $ref: "#/components/schemas/File" } } }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/watch:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/path" }]
    get:
      operationId: WatchDirectory
      summary: Stream the changes in a directory. The stream waits through a suspend, and does not keep the MicroVM from going idle.
      parameters:
        - { name: recursive, in: query, description: Also watch all that is below it., schema: { type: boolean } }
        - { $ref: "#/components/parameters/exclude" }
      responses:
        "200":
          description: An event on each line.
          content: { application/x-ndjson: { schema: { $ref: "#/components/schemas/WatchEvent" } } }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/stat:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/path" }]
    get:
      operationId: StatFile
      summary: Describe a file or a directory, following links.
      responses:
        "200":
          description: What is there.
          content: { application/json: { schema: { $ref: "#/components/schemas/File" } } }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/directory:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/path" }]
    get:
      operationId: ListDirectory
      summary: List a directory of up to 100,000 entries.
      responses:
        "200":
          description: In order of name.
          content:
            application/json:
              schema:
                type: object
                required: [entries]
                properties:
                  entries: { type: array, items: { $ref: "#/components/schemas/File" } }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: MakeDirectory
      summary: Make a directory and its parents. One that exists is left as it is.
      parameters:
        - { name: mode, in: query, description: Permissions in octal. By default 0755., schema: { type: string } }
        - { $ref: "#/components/parameters/fileOwner" }
      responses:
        "200":
          description: The directory.
          content: { application/json: { schema: { $ref: "#/components/schemas/File" } } }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/archive:
    parameters: [{ $ref: "#/components/parameters/microvm" }, { $ref: "#/components/parameters/path" }]
    get:
      operationId: GetArchive
      summary: Read a file or a tree as a tar. Its links are the guest's, so unpack it with care.
      parameters: [{ $ref: "#/components/parameters/exclude" }]
      responses:
        "200":
          description: The tar.
          headers: { X-Sandpit-Error: { $ref: "#/components/headers/LateError" } }
          content: { application/x-tar: {} }
        default: { $ref: "#/components/responses/Error" }
    put:
      operationId: PutArchive
      summary: Unpack a tar into a directory. One of more than 4 MiB must be signed as UNSIGNED-PAYLOAD.
      description: Each entry replaces what has its name, even a whole directory.
      parameters:
        - { name: top, in: query, description: "The one name that every entry is at or below. exclude and delete start from it, and by default from path.", schema: { type: string } }
        - { name: delete, in: query, description: "Delete what the tar does not have, once it has arrived with its end marker.", schema: { type: boolean } }
        - { $ref: "#/components/parameters/exclude" }
        - { $ref: "#/components/parameters/fileOwner" }
      requestBody: { required: true, content: { application/x-tar: {} } }
      responses:
        "200": { $ref: "#/components/responses/Uploaded" }
        default: { $ref: "#/components/responses/Error" }

  /microvms/{microvm}/ports/{port}:
    parameters:
      - { $ref: "#/components/parameters/microvm" }
      - { name: port, in: path, required: true, schema: { type: integer, minimum: 1, maximum: 65535 } }
    get:
      operationId: ConnectPort
      summary: Open a TCP connection to a port on the MicroVM's loopback, as a WebSocket.
      description: |
        Binary messages are the connection's bytes, and an empty one keeps the socket alive. Either end sends the text message
        `{"type": "end"}` when it has no more to send. If the connection is cut, the server sends `{"type": "error", "name": "…", "message": "…"}`.
        It fails with PortClosedException (409) if nothing listens, and IngressDeniedException (403) if the MicroVM's connectors keep its ports closed.
      responses:
        "101": { description: The port has accepted the connection. }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/previews:
    parameters: [{ $ref: "#/components/parameters/microvm" }]
    post:
      operationId: CreatePreview
      summary: Make a link that opens one port in a browser, with no key.
      description: It fails with TooManyPreviewsException (409) if the MicroVM has 100, and IngressDeniedException (403) if its connectors keep its ports closed.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [port]
              properties:
                port: { type: integer, minimum: 1, maximum: 65535 }
                durationSeconds: { type: integer, minimum: 1, maximum: 604800, default: 3600 }
      responses:
        "200":
          description: The link, which works at once.
          content: { application/json: { schema: { $ref: "#/components/schemas/Preview" } } }
        default: { $ref: "#/components/responses/Error" }
    get:
      operationId: ListPreviews
      summary: List the links that work.
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [previews]
                properties:
                  previews: { type: array, items: { $ref: "#/components/schemas/Preview" } }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/previews/{preview}:
    parameters:
      - { $ref: "#/components/parameters/microvm" }
      - { name: preview, in: path, required: true, description: The link's previewId., schema: { type: string } }
    delete:
      operationId: RevokePreview
      summary: End a link, and cut its connections. It fails with PreviewNotFoundException (404) if there is none.
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }

  /microvms/{microvm}/forks:
    parameters: [{ $ref: "#/components/parameters/microvm" }]
    post:
      operationId: ForkMicrovm
      summary: Make new MicroVMs from the memory and disk of a running or suspended one. Either all are made or none.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                count: { type: integer, minimum: 1, maximum: 100, default: 1 }
                runHookPayload: { type: string, maxLength: 4096, description: For each copy's run hook. The parent's is not passed on. }
                suspended: { type: boolean, description: "Leave them suspended, taking no memory until they are resumed." }
                clientToken: { type: string, maxLength: 128, description: A repeat within an hour gets the first reply. }
                name: { $ref: "#/components/schemas/Name", description: For a single copy. }
      responses:
        "200":
          description: The copies, which may not be running yet.
          content:
            application/json:
              schema:
                type: object
                required: [microvms]
                properties:
                  microvms:
                    type: array
                    items:
                      type: object
                      required: [microvmId, endpoint, imageArn]
                      properties: { microvmId: { type: string }, endpoint: { type: string }, imageArn: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /microvms/{microvm}/saves:
    parameters: [{ $ref: "#/components/parameters/microvm" }]
    post:
      operationId: SaveMicrovm
      summary: Make a MicroVM's memory and disk the latest version of an image that is new, or holds only saves.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                imageName:
                  type: string
                  pattern: ^[a-zA-Z0-9_-]{1,64}$
                  description: By default that of the MicroVM's own image, with -saved added unless that is a saved one.
      responses:
        "200":
          description: The version, ready to launch.
          content:
            application/json:
              schema:
                type: object
                required: [imageArn, imageName, imageVersion, temporary]
                properties:
                  imageArn: { type: string }
                  imageName: { type: string }
                  imageVersion: { type: string }
                  temporary: { type: boolean, description: "Set if it ends with the engine, as one that a command starts for itself does." }
        default: { $ref: "#/components/responses/Error" }

  /usage:
    get:
      operationId: GetUsage
      summary: Say what the caller's key holds, and may hold.
      responses:
        "200":
          description: Each quota is left out if there is none.
          content:
            application/json:
              schema:
                type: object
                required: [microvms, saves, memoryMiB, diskMiB]
                properties:
                  microvms: { $ref: "#/components/schemas/Use" }
                  saves: { $ref: "#/components/schemas/Use" }
                  memoryMiB: { $ref: "#/components/schemas/Use" }
                  diskMiB: { $ref: "#/components/schemas/Use" }
                  launchesPerMinute: { type: integer }
        default: { $ref: "#/components/responses/Error" }
  /images:
    get:
      operationId: ListImages
      summary: List the images and saves that the caller may launch.
      responses:
        "200":
          description: In order of name.
          content:
            application/json:
              schema:
                type: object
                required: [images]
                properties:
                  images:
                    type: array
                    items:
                      type: object
                      required: [imageName, imageArn, state, saved, imageVersions, bytes, updatedAt]
                      properties:
                        imageName: { type: string }
                        imageArn: { type: string }
                        state: { type: string }
                        saved: { type: boolean, description: It holds saves of MicroVMs. }
                        owner: { type: string, description: The name of the key that made its first save. }
                        originImageArn: { type: string, description: The built image that its latest save descends from. }
                        imageVersion: { type: string, description: The one that a launch gets. }
                        imageVersions: { type: array, items: { type: string } }
                        bytes: { type: integer, description: "The size of imageVersion, part of which other images may share." }
                        updatedAt: { type: string, format: date-time }
        default: { $ref: "#/components/responses/Error" }
  /images/{image}:
    parameters: [{ name: image, in: path, required: true, description: The image's ARN or name., schema: { type: string } }]
    delete:
      operationId: RemoveImage
      summary: Delete an image, and wait until it is gone. A confined key may delete its own saves, and another limited key nothing.
      parameters:
        - { name: version, in: query, description: Delete only this version., schema: { type: string } }
      responses:
        "200": { $ref: "#/components/responses/Done" }
        default: { $ref: "#/components/responses/Error" }
  /images/{image}/versions/{version}/cancel:
    parameters:
      - { name: image, in: path, required: true, description: The image's ARN., schema: { type: string } }
      - { name: version, in: path, required: true, description: "Such as `2.0`.", schema: { type: string } }
    post:
      operationId: CancelBuild
      summary: End a version's build, waiting or running, and remove its processes and files.
      description: A repeat gets the same reply. A build that has ended otherwise gets ConflictException. A limited key may not call this.
      responses:
        "200":
          description: The version has failed, and the image can be changed again.
          content:
            application/json:
              schema:
                type: object
                required: [imageArn, imageVersion, state, stateReason]
                properties:
                  imageArn: { type: string }
                  imageVersion: { type: string }
                  state: { type: string, enum: [FAILED] }
                  stateReason: { type: string }
        default: { $ref: "#/components/responses/Error" }
  /images/{image}/logs:
    parameters: [{ name: image, in: path, required: true, description: The image's ARN., schema: { type: string } }]
    get:
      operationId: GetLogs
      summary: Read up to 1,000 lines of an image's output. A confined key gets only those of its own MicroVMs.
      parameters:
        - { name: since, in: query, schema: { type: string, format: date-time } }
        - { name: after, in: query, description: The cursor of an earlier reply., schema: { type: integer } }
        - { name: microvmId, in: query, description: "An id, or `builds`.", schema: { type: string } }
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [lines, cursor]
                properties:
                  cursor: { type: integer }
                  lines:
                    type: array
                    items:
                      type: object
                      required: [time, stream, message]
                      properties:
                        time: { type: string, format: date-time }
                        microvmId: { type: string, description: A build's line has none. }
                        stream: { type: string }
                        message: { type: string }
        default: { $ref: "#/components/responses/Error" }
  /services/{service}/stages/{stage}:
    parameters: [{ $ref: "#/components/parameters/service" }, { $ref: "#/components/parameters/stage" }]
    get:
      operationId: GetStage
      summary: List the images that were deployed to a stage.
      responses:
        "200":
          description: In order of name.
          content:
            application/json:
              schema:
                type: object
                required: [images]
                properties:
                  images:
                    type: array
                    items:
                      type: object
                      required: [name, imageName, imageArn, imageVersion, state]
                      properties:
                        name: { type: string, description: The sandbox's. }
                        imageName: { type: string }
                        imageArn: { type: string }
                        imageVersion: { type: string, description: Empty until one has been built. }
                        state: { type: string }
        default: { $ref: "#/components/responses/Error" }
  /services/{service}/stages/{stage}/plans:
    parameters: [{ $ref: "#/components/parameters/service" }, { $ref: "#/components/parameters/stage" }]
    post:
      operationId: PlanDeployment
      summary: Check a sandbox's settings, and say whether they have changed. Not for limited keys.
      requestBody: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/Deployment" } } } }
      responses:
        "200":
          description: What Deploy would do.
          content:
            application/json:
              schema: { type: object, required: [action], properties: { action: { enum: [Create, Update, None] } } }
        default: { $ref: "#/components/responses/Error" }
  /services/{service}/stages/{stage}/images:
    parameters: [{ $ref: "#/components/parameters/service" }, { $ref: "#/components/parameters/stage" }]
    post:
      operationId: Deploy
      summary: Start a build. Not for limited keys.
      requestBody:
        required: true
        description: A Deployment's JSON and, straight after it, the zip if its codeArtifact.uri begins with upload://.
        content: { application/octet-stream: {} }
      responses:
        "200":
          description: The build has started. GetMicrovmImageVersion tells how it goes.
          content:
            application/json:
              schema:
                type: object
                required: [imageArn, imageVersion, startedAt]
                properties: { imageArn: { type: string }, imageVersion: { type: string }, startedAt: { type: string, format: date-time } }
        default: { $ref: "#/components/responses/Error" }

components:
  securitySchemes:
    sigv4: { type: apiKey, in: header, name: Authorization, x-amazon-apigateway-authtype: awsSigv4 }
  parameters:
    microvm: { name: microvm, in: path, required: true, description: "The MicroVM's whole id, or the name of one of the key's own.", schema: { type: string } }
    command: { name: command, in: path, required: true, description: A commandId., schema: { type: string } }
    service: { name: service, in: path, required: true, schema: { type: string } }
    stage: { name: stage, in: path, required: true, schema: { type: string } }
    path: { name: path, in: query, required: true, description: A relative one starts from the app's working directory., schema: { type: string } }
    fileOwner: { name: user, in: query, description: "USER[:GROUP], who owns what is made. By default the app's.", schema: { type: string } }
    exclude: { name: exclude, in: query, description: "Patterns as in .dockerignore, one on each line, of at most 32 KiB in all.", schema: { type: string } }
  headers:
    LateError:
      description: "A trailer, for a request with `TE: trailers`: the JSON of a LateError that ended the body early. Otherwise the connection is broken."
      schema: { type: string }
  requestBodies:
    Command: { required: true, content: { application/json: { schema: { $ref: "#/components/schemas/Command" } } } }
  responses:
    Done:
      description: It is done.
      content: { application/json: { schema: { type: object, properties: {} } } }
    Uploaded:
      description: It is done, with these options. An earlier server ignores them, and leaves them out.
      content: { application/json: { schema: { type: object, properties: { user: { type: string }, delete: { type: boolean } } } } }
    Microvm:
      description: The MicroVM as it is now.
      content: { application/json: { schema: { $ref: "#/components/schemas/Microvm" } } }
    Output:
      description: "One result or, with `Accept: application/x-ndjson`, an event on each line."
      content:
        application/json: { schema: { $ref: "#/components/schemas/CommandResult" } }
        application/x-ndjson: { schema: { $ref: "#/components/schemas/CommandEvent" } }
    Error:
      description: |
        Besides AWS's errors, such as ResourceNotFoundException for an unknown id, there are NameNotFoundException, ProgramNotFoundException,
        PathNotFoundException and CommandNotFoundException (404); NameTakenException, MicrovmNotRunningException, MicrovmTerminatedException,
        TransferInterruptedException and InitTooOldException (409); and SnapshotsUnsupportedException (400).
        A key's quota gives ServiceQuotaExceededException (402), and its rate of launches ThrottlingException (429).
      headers:
        X-Amzn-Errortype: { required: true, description: "The error's name, up to the first colon.", schema: { type: string } }
      content:
        application/json:
          schema:
            type: object
            anyOf: [{ required: [message] }, { required: [Message] }]
            properties:
              message: { type: [string, "null"] }
              Message: { type: string, description: The spelling of AccessDeniedException and SerializationException. }
              resourceId: { type: [string, "null"] }
              resourceType: { type: [string, "null"] }
  schemas:
    Name:
      type: string
      pattern: ^[A-Za-z0-9][A-Za-z0-9_.@+-]{0,127}$
      description: Unique among the key's live MicroVMs. It may not start with `microvm-`.
    Labels: { type: object, maxProperties: 50, additionalProperties: { type: string, maxLength: 256 } }
    Launch:
      type: object
      required: [image]
      properties:
        image: { type: string, description: An ARN or a name. }
        imageVersion: { type: string }
        name: { $ref: "#/components/schemas/Name" }
        reuse: { type: boolean, description: "Return the live MicroVM that has the name, if there is one. Of calls that race, one launches." }
        labels: { $ref: "#/components/schemas/Labels" }
        env: { type: object, maxProperties: 200, additionalProperties: { type: string }, description: "For commands, shells and the run hook. No reply has them." }
        egress:
          type: object
          description: It may close what the image allows, and never open more. No reply has it.
          properties:
            allow: { type: array, items: { type: string }, description: "Closes all but these host names and CIDRs. If it is empty, it closes everything." }
            secrets:
              type: array
              items:
                type: object
                required: [host, header, value]
                properties: { host: { type: string }, header: { type: string }, value: { type: string } }
        runHookPayload: { type: string, maxLength: 4096 }
        maximumDurationInSeconds: { type: integer, minimum: 1, description: The time to its deadline. By default the server's longest. }
        suspendAtDeadline: { type: boolean, description: A name with no maximumDurationInSeconds implies it. }
        keepAfterExitSeconds: { type: integer, minimum: 0, maximum: 86400, description: How long its files stay readable after its app exits. }
        idleSeconds: { type: integer, minimum: 60, maximum: 28800, description: Suspend it after this long without traffic. The next request resumes it. }
        shell: { type: boolean, description: Add the SHELL_INGRESS connector. }
        executionRoleArn: { type: string }
        egressNetworkConnectors: { type: array, items: { type: string } }
        clientToken: { type: string, maxLength: 128, description: A repeat within an hour gets the same MicroVM. The values of variables and secrets are not compared. }
    Microvm:
      type: object
      required: [microvmId, state, imageArn, imageVersion, endpoint, startedAt, deadline, suspendAtDeadline]
      properties:
        microvmId: { type: string }
        name: { $ref: "#/components/schemas/Name" }
        labels: { $ref: "#/components/schemas/Labels" }
        owner: { type: string, description: The name of the key that made it. }
        parent: { type: string, description: The id of the MicroVM that it was forked from. }
        state: { enum: [PENDING, RUNNING, SUSPENDING, SUSPENDED, TERMINATING, TERMINATED] }
        stateReason: { type: string }
        imageArn: { type: string }
        imageVersion: { type: string }
        endpoint: { type: string }
        startedAt: { type: string, format: date-time }
        deadline: { type: string, format: date-time, description: "When it is terminated or, with suspendAtDeadline, suspended." }
        suspendAtDeadline: { type: boolean }
        expiresAt: { type: string, format: date-time, description: When a suspended one ends unless it is resumed. }
        terminatedAt: { type: string, format: date-time }
        appExitCode: { type: integer, description: Set while it is kept after its app has exited. }
    Use:
      type: object
      required: [used]
      properties: { used: { type: integer }, quota: { type: integer } }
    Encoding: { enum: [text, base64], default: text }
    Preview:
      type: object
      required: [previewId, url, port, createdAt, expiresAt]
      properties:
        previewId: { type: string }
        url:
          type: string
          description: Its host name is the secret. Once it has expired it answers 410, and if it was revoked 404.
        port: { type: integer }
        createdAt: { type: string, format: date-time }
        expiresAt: { type: string, format: date-time }
    TerminalSize:
      type: object
      properties: { columns: { type: integer, minimum: 0, maximum: 65535 }, rows: { type: integer, minimum: 0, maximum: 65535 } }
    Command:
      type: object
      description: What is left out is as the app has it.
      required: [args]
      properties:
        args: { type: array, minItems: 1, items: { type: string }, description: The program and its arguments. No shell is involved. }
        env: { type: object, additionalProperties: { type: string } }
        workdir: { type: string }
        user: { type: string, description: In the form of a Dockerfile's USER. }
        timeoutSeconds: { type: number, minimum: 0, description: When its process group is killed. 0 means never. }
        stdin: { type: string }
        openStdin: { type: boolean, description: Leave its input open for WriteCommand. }
        tty: { $ref: "#/components/schemas/TerminalSize", description: "Gives it a terminal, all of whose output is stdout." }
        encoding: { $ref: "#/components/schemas/Encoding", description: That of stdin and of a result's output. }
    CommandStatus:
      type: object
      required: [commandId, args, tty, startedAt, running, exitCode, timedOut, outputBytes]
      properties:
        commandId: { type: string }
        args: { type: array, items: { type: string }, description: Cut short if they are long. }
        tty: { type: boolean }
        startedAt: { type: string, format: date-time }
        running: { type: boolean }
        exitCode: { type: [integer, "null"], description: "Null while it runs, and 128 plus the signal if one killed it." }
        timedOut: { type: boolean }
        outputBytes: { type: integer }
    CommandResult:
      type: object
      allOf: [{ $ref: "#/components/schemas/CommandStatus" }]
      required: [stdout, stderr, droppedBytes, nextOffset]
      properties:
        stdout: { type: string }
        stderr: { type: string }
        droppedBytes: { type: integer, description: "Output that was no longer kept, or was too much for one reply." }
        nextOffset: { type: integer }
    CommandEvent:
      type: object
      description: The first is start, and the last is end or error. An empty one only keeps the connection open.
      maxProperties: 1
      properties:
        start: { $ref: "#/components/schemas/CommandStatus" }
        stdout: { type: string, contentEncoding: base64 }
        stderr: { type: string, contentEncoding: base64 }
        droppedBytes: { type: integer }
        end: { $ref: "#/components/schemas/CommandStatus" }
        error: { $ref: "#/components/schemas/LateError" }
    WatchEvent:
      type: object
      description: The first is start, and one with an error is the last. An empty one only keeps the connection open.
      properties:
        type: { enum: [start, create, write, remove, rename, chmod, lost], description: "After lost, changes may have been missed." }
        path: { type: string, description: "Relative to the watched directory, which is a dot." }
        isDirectory: { type: boolean }
        error: { $ref: "#/components/schemas/LateError" }
    LateError:
      type: object
      required: [name, message]
      properties: { name: { type: string }, message: { type: string } }
    File:
      type: object
      required: [name, type, size, mode, modifiedAt]
      properties:
        name: { type: string }
        type: { enum: [file, directory, symlink, other] }
        size: { type: integer }
        mode: { type: string, pattern: "^[0-7]{4}$" }
        modifiedAt: { type: string, format: date-time }
        target: { type: string, description: A link's. }
    Deployment:
      type: object
      required: [sandbox, image]
      properties:
        sandbox: { type: string }
        image: { type: object, description: The input of CreateMicrovmImage. }
        buildSecrets:
          type: object
          description: Values by id. They serve this one build, and are not stored.
          additionalProperties: { type: string, contentEncoding: base64 }
        additions:
          type: object
          properties:
            setuid: { type: boolean }
            build:
              type: object
              properties:
                args: { type: object, additionalProperties: { type: string } }
                target: { type: string }
                command: { type: array, items: { type: string }, description: "Replaces the image's CMD, even if it is empty." }
                noApp: { type: boolean, description: Run neither CMD nor ENTRYPOINT. }
            egress: { type: object, description: "The sandbox's rules, as `sandpit deploy` writes them." }
            observability:
              type: object
              properties:
                retentionDays: { type: integer, minimum: 0, maximum: 3653, description: "Without it, logs are kept while there is room." }
                filters:
                  type: array
                  maxItems: 100
                  items:
                    type: object
                    required: [name, pattern]
                    properties:
                      name: { type: string }
                      pattern: { type: string, description: A CloudWatch Logs filter pattern. }
                      alarm: { type: object, description: "An entry of `alarms.thresholds`, with all six of its keys." }
        force: { type: boolean, description: "Build even if nothing has changed, or the image is another's." }
