//go:build linux

package settings

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandpit/sandpit/internal/testkit"
)

const (
	dev   = "dev --port 0"
	serve = "serve --no-auth --listen 127.0.0.1:0 --terminate-on-stop --accept-no-limits --accept-emulation --permit-egress 127.0.0.1/32"

	dockerfile = `FROM scratch AS first
COPY app /app
COPY app /as-root
RUN ["/app", "set-user-id", "/as-root"]
ARG GREETING=default
RUN ["/app", "save-env", "GREETING", "/greeting"]
RUN ["/app", "link", "/missing", "/link"]
VOLUME /data /link
USER 1000
ENTRYPOINT ["/app", "serve"]
CMD ["first"]

FROM first AS second
CMD ["second"]
`
	// The argument keeps an engine's cache from standing in for the step.
	secretDockerfile = `FROM scratch AS wanted
COPY . /context
ARG GREETING
RUN ["/context/app", "save-env", "GREETING", "/greeting"]
RUN --mount=type=secret,id=token,required ["/context/app", "save-hash", "/run/secrets/token", "/hash"]
RUN ["/context/app", "set-user-id", "/context/app"]
USER 1000
ENTRYPOINT ["/context/app", "serve"]

FROM scratch
`
)

// everySetting configures sandboxes that use all the settings between them. It returns the secret, and what checks them.
func (s *site) everySetting() (secret string, check func()) {
	secret, greeting := rand.Text(), "it's \"$A\"\n"+rand.Text()
	image := s.publish(v1.Config{Entrypoint: []string{"/app", "serve"}, Cmd: []string{"default"}, Volumes: map[string]struct{}{"/a/b": {}}})
	s.write("app/Dockerfile", dockerfile)
	s.write("app/token", secret)
	s.write("docker/secret", secretDockerfile)
	s.configure(
		`ready: image: "`+image+`", command: [a b, $C]`,
		`workspace: artifact: ./app, command: none, setuid: true`,
		fmt.Sprintf(`built: artifact: ./app, build: {dockerfile: ../docker/secret, target: wanted, args: {GREETING: %q}, secrets: {token: {file: app/token}}}`, greeting),
	)
	return secret, func() {
		s.expect("ready", map[string]string{"/app cat /tmp/args": `["a b" "$C"]`, "/app ls /a": "b\n"})
		s.expect("workspace", map[string]string{"/app ls /tmp": "", "/app ls /data": "", "/app ls /link": "", "/app euid": "1000", "/as-root euid": "0"})
		s.expect("built", map[string]string{
			"/context/app cat /greeting": greeting,
			"/context/app cat /hash":     fmt.Sprintf("%x", sha256.Sum256([]byte(secret))),
			"/context/app euid":          "1000",
			"/context/app ls /context":   "Dockerfile\napp\n",
		})
	}
}

func TestUnderDev(t *testing.T) {
	for _, runtime := range []string{"gvisor", "vm", "docker"} {
		t.Run(runtime, func(t *testing.T) {
			s := newSite(t, runtime)
			secret, check := s.everySetting()
			s.start(dev)
			check()
			testkit.Contains(t, s.server.Stderr.String(), "read (hidden)", "ready; --rebuild pulls it again")
			s.checkHidden(secret, "")
		})
	}
}

func TestUnderServe(t *testing.T) {
	s := newSite(t, "gvisor")
	secret, check := s.everySetting()
	s.start(serve)
	_, said, err := s.try("deploy")
	if err != nil {
		t.Fatalf("%v:\n%s", err, said)
	}
	testkit.Contains(t, said, "read (hidden)")
	s.start(serve) // the settings are stored
	check()
	s.checkHidden(secret, said)

	s.write("app/token", "another")
	_, said, _ = s.try("deploy")
	testkit.Contains(t, said, "No changes to deploy")
	s.configure(`workspace: artifact: ./app, command: [changed]`)
	s.sandpit("deploy")
	s.expect("workspace", map[string]string{"/app cat /tmp/args": `["changed"]`})
}

func TestDevFollowsEachSetting(t *testing.T) {
	s := newSite(t, "gvisor")
	s.write("app/Dockerfile", dockerfile)
	s.write("other", dockerfile+`CMD ["other"]`)
	s.configure("app: artifact: ./app")
	s.start(dev)
	edits := 0
	rebuilt := func(command, want string) {
		t.Helper()
		edits++
		testkit.Check(t, s.server.Await(s.ctx, "(running MicroVMs keep their version)", edits))
		s.expect("app", map[string]string{command: want})
	}
	for _, step := range []struct{ settings, command, want string }{
		{"build: {args: [GREETING=a]}", "/app cat /greeting", "a"},
		{"build: {args: [GREETING=b]}", "/app cat /greeting", "b"},
		{"build: {args: [GREETING=b], target: first}", "/app cat /tmp/args", `["first"]`},
		{"command: [a]", "/app cat /tmp/args", `["a"]`},
		{"command: []", "/app cat /tmp/args", `[]`},
		{"command: none", "/app ls /tmp", ""},
		{"command: none, setuid: true", "/as-root euid", "0"},
		{"build: {dockerfile: ../other}", "/app cat /tmp/args", `["other"]`},
	} {
		s.configure("app: artifact: ./app, " + step.settings)
		rebuilt(step.command, step.want)
	}
	s.write("other", dockerfile+`CMD ["edited"]`)
	rebuilt("/app cat /tmp/args", `["edited"]`)

	s.write("other", dockerfile+"VOLUME /greeting") // a file, which Docker would refuse
	rebuilt("/app cat /greeting", "default")

	s.configure("app: artifact: ./app, build: {target: frist}")
	testkit.Check(t, s.server.Await(s.ctx, "Set the sandbox's build.target", 1))
}

func TestAServerLendsNothingToABuild(t *testing.T) {
	s := newSite(t, "gvisor")
	s.Env = []string{"token=the-servers-own", "GREETING=the-servers-own"}
	s.write("token", "the-servers-own") // in its working directory
	s.start(serve)
	s.Env = nil

	s.write("app/Dockerfile", secretDockerfile)
	s.configure("app: artifact: ./app, build: {target: wanted}")
	_, said, _ := s.try("deploy")
	testkit.Contains(t, said, "RUN requires the secret token", "build.secrets")
	s.write("app/Dockerfile", dockerfile)
	s.configure("app: artifact: ./app, build: {args: [GREETING]}")
	s.sandpit("deploy")
	s.expect("app", map[string]string{"/app cat /greeting": "default"})

	const image = `{"name": "a", "baseImageArn": "arn:aws:lambda:us-east-1:aws:microvm-image:al2023-1", "buildRoleArn": "arn:aws:iam::000000000000:role/a",
		"codeArtifact": {"uri": "upload://a"}, "hooks": {"port": 1, "microvmImageHooks": {"ready": "ENABLED"}}}`
	for members, want := range map[string]string{
		`"additions": {"build": {"dockerfile": "token"}}`:              "unknown field",
		`"additions": {"build": {"secrets": {"token": "YQ=="}}}`:       "unknown field",
		`"buildSecrets": {"token": {"file": "token"}}`:                 "cannot unmarshal",
		`"additions": {"build": {"args": {"BUILDKIT_SYNTAX": "a/b"}}}`: "another frontend",
		`"additions": {"build": {"noApp": true}}`:                      "no app would answer its hooks",
	} {
		body := strings.NewReader(`{"sandbox": "a", "image": ` + image + ", " + members + "}")
		response := testkit.Must(http.Post(s.endpoint+"/sandpit/v1/services/shop/stages/dev/plans", "application/json", body))(t)
		testkit.Contains(t, string(testkit.Must(io.ReadAll(response.Body))(t)), want)
		response.Body.Close()
	}
}
