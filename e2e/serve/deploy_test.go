//go:build linux

package serve

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func sandbox(name string, settings ...string) string {
	return fmt.Sprintf("  %s: { artifact: ./app, hooks: { ready: true, port: 8080 }, %s }\n", name, strings.Join(settings, ", "))
}

func TestDeploy(t *testing.T) {
	s := newSite(t, sandbox("app", "environment: { GREETING: hello, QUEUE: !Ref Queue }")+sandbox("extra")+
		"resources: { Resources: { Queue: { Type: 'AWS::SQS::Queue' } } }\n")
	s.serve()
	testkit.Contains(t, s.exit(0, "deploy --dry-run"), "Create   app     shop-app-dev")
	testkit.Contains(t, s.exit(1, "info"), "is not deployed")
	testkit.Contains(t, s.exit(0, "deploy"), "COPY app /app", "resources: there is no CloudFormation", "does not get the variable QUEUE", "extra: shop-extra-dev")
	testkit.Contains(t, s.exit(0, "deploy"), "No changes to deploy")
	testkit.Contains(t, s.exit(0, "info --json"), imageARNs+"shop-app-dev")

	tail := s.start(s.developer, "logs", "--sandbox", "app", "--tail", "--endpoint", s.endpoint)
	testkit.Contains(t, s.exit(0, "invoke --sandbox app --path /first"), "hello from shop-app-dev")
	testkit.Eventually(t, "the line is followed", func() bool { return strings.Contains(tail.Stdout.String(), "asked for /first") })
	if testkit.Check(t, tail.Interrupt()); strings.Count(tail.Stdout.String(), "asked for /first") != 1 {
		t.Errorf("a line was repeated:\n%s", tail.Stdout.String())
	}

	s.configure(sandbox("app", "environment: { GREETING: welcome }"))
	testkit.WriteTree(t, s.developer.Dir, map[string]string{"app/Dockerfile": "FROM scratch\nCOPY missing /\nCMD [\"/app\"]\n"})
	testkit.Contains(t, s.exit(1, "deploy"), "missing", "version 2.0 failed to build")
	testkit.Contains(t, s.exit(0, "invoke --sandbox app"), "hello from")
	testkit.WriteTree(t, s.developer.Dir, map[string]string{"app/Dockerfile": harness.ScratchDockerfile})
	testkit.Contains(t, s.exit(0, "deploy"), "Deleting the image shop-extra-dev", "version 3.0")
	testkit.Contains(t, s.exit(0, "invoke --sandbox app"), "welcome from")
	testkit.Contains(t, s.exit(0, "prune -n 0"), "Deleting version 1.0", "Deleting version 2.0")
	if zips := s.filesWith("PK\x03\x04", "uploads/", ".zip"); len(zips) > 0 {
		t.Errorf("zips are left: %s", zips)
	}

	// Its image would have the same name.
	testkit.WriteTree(t, s.developer.Dir, map[string]string{"other.yml": "service: shop-app\nprovider: { name: aws }\nsandboxes:\n" + sandbox("x")})
	s.configure(sandbox("app-x"))
	s.exit(0, "run --image shop-app-dev")
	testkit.Contains(t, s.exit(0, "deploy"), "its image stays while it has MicroVMs")
	testkit.Contains(t, s.exit(1, "deploy --config other.yml"), `belongs to stage "dev" of the service "shop"`)

	testkit.Contains(t, s.exit(1, "remove"), "--terminate")
	testkit.Contains(t, s.exit(0, "remove --terminate"), "Deleting the image shop-app-dev", "Deleting the image shop-app-x-dev")
	testkit.Contains(t, s.exit(1, "info"), "is not deployed")
}

// filesWith lists the server's files that hold text, among those with one of the parts in their path.
func (s *site) filesWith(text string, parts ...string) (found []string) {
	root := filepath.Join(s.operator.Home, "serve")
	if fleet.StandsIn() {
		root = s.operator.Home
	}
	testkit.Check(s.t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		for _, part := range parts {
			if err == nil && entry.Type().IsRegular() && strings.Contains(path, part) {
				if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
					found = append(found, path)
				}
			}
		}
		return err
	}))
	return found
}
