//go:build linux

package workloads

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/bases"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// dockerTimeout guards against a hang.
const dockerTimeout = 6 * time.Minute

// reference runs the workloads under Docker, with nothing of sandpit's.
type reference struct {
	env   []string
	image string
	// built waits for the image.
	built func() error
}

// newReference starts to build the image, which is removed when the test ends.
func newReference(t *testing.T) *reference {
	archive := bases.Workloads.Path(t)
	r := &reference{
		// The classic builder needs no plugin.
		env:   []string{"PATH=" + os.Getenv("PATH"), "DOCKER_HOST=" + testkit.Docker(t), "DOCKER_CONFIG=" + t.TempDir(), "DOCKER_BUILDKIT=0"},
		image: "sandpit-workloads-" + strings.ToLower(rand.Text()),
	}
	base := r.image + "-base"
	build := inBackground(func() (string, error) {
		if _, err := r.docker("import", archive, base); err != nil {
			return "", err
		}
		return r.docker("build", "--force-rm", "--network", "none", "--build-arg", "BASE="+base, "--tag", r.image, "testdata")
	})
	r.built = func() error {
		_, err := build()
		return err
	}
	t.Cleanup(func() {
		built := r.built()
		if _, err := r.docker("rmi", r.image, base); built == nil {
			testkit.Check(t, err)
		}
	})
	return r
}

// run returns what each round of a workload prints.
func (r *reference) run(workload string) (outputs []string, err error) {
	if err := r.built(); err != nil {
		return nil, err
	}
	container := r.image + "-" + workload
	defer func() { _, _ = r.docker("rm", "--force", container) }() // the removal of the image fails if this has
	if _, err := r.docker("run", "--detach", "--network", "none", "--hostname", "localhost", "--name", container, r.image); err != nil {
		return nil, err
	}
	for round := range rounds {
		output, err := r.docker("exec", container, "/scripts/run", workload, strconv.Itoa(round))
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, output)
	}
	return outputs, nil
}

func (r *reference) docker(args ...string) (stdout string, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), dockerTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Env = r.env
	process, err := harness.Start(cmd)
	if err != nil {
		return "", err
	}
	if err := process.Wait(); err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, process.Stdout.String(), process.Stderr.String())
	}
	return process.Stdout.String(), nil
}
