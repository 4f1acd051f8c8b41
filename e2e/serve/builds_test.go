//go:build linux

package serve

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func TestCancellingBuilds(t *testing.T) {
	s := newSite(t, sandbox("app"))
	s.serve()
	deployStuck := func() *harness.Process {
		testkit.WriteTree(t, s.developer.Dir, map[string]string{"app/Dockerfile": harness.ScratchDockerfile + "RUN [\"/app\"]\n"}) // which serves for ever
		deploy := s.start(s.developer, "deploy", "--endpoint", s.endpoint)
		testkit.Check(t, deploy.Await(s.ctx, `RUN ["/app"]`, 1))
		return deploy
	}

	deploy := deployStuck()
	s.signAs(s.newKey("limited", "--image", "shop-app-dev"))
	testkit.Contains(t, s.exit(1, "cancel"), "AccessDeniedException")
	s.signAs(s.admin)
	testkit.Contains(t, s.exit(0, "cancel"), "Cancelled the build of version 1.0 of shop-app-dev")
	if deploy.Wait() == nil {
		t.Error("the cancelled deploy succeeded")
	}
	testkit.Contains(t, deploy.Stderr.String(), "version 1.0 failed to build: The build was cancelled.")
	testkit.Contains(t, s.exit(0, "cancel --image shop-app-dev"), "has no build under way")
	if !slices.ContainsFunc(s.logged("audit"), func(line logLine) bool { return line.Operation == "CancelBuild" && line.Outcome == "ok" }) {
		t.Error("the cancellation was not audited")
	}

	deploy = deployStuck()
	_ = deploy.Interrupt() // it exits with 1
	testkit.Contains(t, deploy.Stderr.String(), "Cancelled the build of version 2.0")
	for _, pattern := range []string{"serve/*/versions/*", "serve/*/uploads/*", "sessions/*/artifact-*", "builder/scratch/*"} {
		if left, _ := filepath.Glob(filepath.Join(s.operator.Home, pattern)); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	}

	deployStuck()
	s.serve() // so a stuck build does not keep a server from stopping
	testkit.WriteTree(t, s.developer.Dir, map[string]string{"app/Dockerfile": harness.ScratchDockerfile})
	testkit.Contains(t, s.exit(0, "deploy"), "version 4.0")
}

func TestALaunchNamesTheFileToRestore(t *testing.T) {
	s := newSite(t, sandbox("app"))
	s.serve()
	s.exit(0, "deploy")
	files := testkit.Must(filepath.Glob(filepath.Join(s.operator.Home, "serve/*/versions/*/snapshot/*")))(t)
	files = append(files, testkit.Must(filepath.Glob(filepath.Join(s.operator.Home, "serve/*/versions/*/disk")))(t)...)
	away := filepath.Join(s.operator.Home, "away")
	for i, file := range files {
		testkit.Check(t, os.Rename(file, away))
		if i%2 == 0 {
			testkit.Check(t, os.WriteFile(file, nil, 0o600))
		}
		_, err := lambdamicrovms.NewFromConfig(s.settings(s.admin)).RunMicrovm(s.ctx, &lambdamicrovms.RunMicrovmInput{ImageIdentifier: new(imageARNs + "shop-app-dev")})
		if err == nil {
			t.Fatalf("it was launched without %s", file)
		}
		testkit.Contains(t, err.Error(), filepath.Base(file)+" is missing, incomplete or unreadable")
		lacks(t, err.Error(), s.operator.Home)
		testkit.Check(t, os.Rename(away, file))
	}
	testkit.Contains(t, s.exit(0, "invoke --sandbox app"), "from shop-app-dev")
}
