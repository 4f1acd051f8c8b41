//go:build linux

package fleet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

func TestBuildsThatAreCutShort(t *testing.T) {
	t.Parallel()
	s := newSite(t, 2)
	g, doomed, w := s.gateways[0], s.gateways[1], s.addWorker()
	dockerfile := filepath.Join(s.project.Dir, "app", "Dockerfile")
	testkit.Check(t, os.WriteFile(dockerfile, []byte(harness.ScratchDockerfile+`CMD ["/app", "/never"]`), 0o644))
	// Its app never becomes ready.
	begin := func(through *gateway) *harness.Process {
		deploy := s.beginDeploy(through, "--force")
		s.until("the build has a guest", func() bool { return strings.Contains(deploy.Stderr.String()+deploy.Stdout.String(), "waiting\n") })
		return deploy
	}

	deploy := begin(g)
	w.Kill()
	if deploy.Wait() == nil {
		t.Error("the deploy succeeded")
	}
	testkit.Contains(t, deploy.Stderr.String(), "interrupted when its worker was lost")
	s.start(w.Member)
	s.awaitNoGuests(w)

	deploy = begin(doomed)
	doomed.Kill()
	s.awaitNoGuests(w)
	s.eventually("another gateway fails the build", func(ctx context.Context) error {
		versions := testkit.Must(g.api.ListMicrovmImageVersions(ctx, &sdk.ListMicrovmImageVersionsInput{ImageIdentifier: &image}))(t)
		var reasons []string
		for _, version := range versions.Items {
			for _, build := range testkit.Must(g.api.ListMicrovmImageBuilds(ctx, &sdk.ListMicrovmImageBuildsInput{ImageIdentifier: &image, ImageVersion: version.ImageVersion}))(t).Items {
				if reasons = append(reasons, aws.ToString(build.StateReason)); strings.Contains(reasons[len(reasons)-1], "interrupted when the server stopped") {
					return nil
				}
			}
		}
		return fmt.Errorf("the builds' reasons are %q", reasons)
	})
	if deploy.Interrupt() == nil {
		t.Error("the deploy succeeded")
	}

	testkit.Check(t, os.WriteFile(dockerfile, []byte(harness.ScratchDockerfile), 0o644))
	s.deploy()
	g.run(wire.Launch{})
}
