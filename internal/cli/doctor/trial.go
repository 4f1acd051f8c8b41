package doctor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandpit/sandpit/internal/node/helpers"
	"github.com/sandpit/sandpit/internal/state"
)

const (
	trialTimeout = 2 * time.Minute
	trialConfig  = "service: doctor\nsandboxes:\n  trial:\n    artifact: ./image\n"
	// The trial program is in cmd/sandpit-guest/trial.go.
	trialDockerfile = `FROM scratch
COPY trial /trial
RUN ["/trial", "trial", "step"]
CMD ["/trial", "trial", "serve"]
`
)

func tryDocker(ctx context.Context) Finding { return tryRuntime(ctx, "docker") }

// tryRuntime does what a user would: `sandpit invoke --local`, on a service of its own.
func tryRuntime(ctx context.Context, runtime string) Finding {
	const fallback = "Fix the problems above; docs/operate/troubleshooting.md has more"
	dir, err := prepareTrial()
	defer os.RemoveAll(dir)
	if err != nil {
		return problem(err.Error(), fallback)
	}
	// This also deletes the image from Docker. It can fail only if the trial has failed too.
	defer runSelf(context.WithoutCancel(ctx), dir, "disk", "free", "--all") //nolint:errcheck

	reply, err := runSelf(ctx, dir, "invoke", "--local", "--sandbox", "trial", "--runtime", runtime)
	switch {
	case err != nil:
		return problem(err.Error(), fallback)
	case !strings.HasPrefix(reply, "Linux "):
		return problem(fmt.Sprintf("a MicroVM gave the wrong reply, %q", reply), fallback)
	}
	return passed("built an image, and a MicroVM answered from %s", reply)
}

// prepareTrial writes the service into the state directory, so that the trial is on the file system of real runs.
func prepareTrial() (dir string, err error) {
	home, err := state.Open()
	if err != nil {
		return "", err
	}
	path, err := helpers.Find(helpers.Guest)
	if err != nil {
		return "", err
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if dir, err = os.MkdirTemp(string(home), "doctor-"); err != nil {
		return "", err
	}
	return dir, errors.Join(
		os.WriteFile(filepath.Join(dir, "serverless.yml"), []byte(trialConfig), 0o600),
		os.Mkdir(filepath.Join(dir, "image"), 0o700),
		os.WriteFile(filepath.Join(dir, "image", "Dockerfile"), []byte(trialDockerfile), 0o600),
		os.WriteFile(filepath.Join(dir, "image", "trial"), program, 0o700))
}

// runSelf runs sandpit with its state in dir, and with no AWS settings for a guest to be given.
func runSelf(ctx context.Context, dir string, args ...string) (stdout string, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Dir = dir
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "AWS_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	nothing := filepath.Join(dir, "none")
	cmd.Env = append(cmd.Env, "SANDPIT_HOME="+filepath.Join(dir, "state"),
		"AWS_CONFIG_FILE="+nothing, "AWS_SHARED_CREDENTIALS_FILE="+nothing, "AWS_EC2_METADATA_DISABLED=true")
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // so that it ends its guests
	cmd.WaitDelay = 30 * time.Second
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	switch _, message, explained := strings.Cut("\n"+stderr.String(), "\nError: "); {
	case err == nil:
		return strings.TrimSpace(string(output)), nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("no MicroVM answered within %s", trialTimeout)
	case explained:
		return "", errors.New(message)
	}
	return "", fmt.Errorf("%w: %s", err, strings.Join(strings.Fields(stderr.String()), " "))
}
