package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/build"
	"github.com/sandpit/sandpit/internal/engine"
	"github.com/sandpit/sandpit/internal/state"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
)

// ScratchDockerfile runs the program named app, on no base image.
const ScratchDockerfile = "FROM scratch\nCOPY app /app\nCMD [\"/app\"]\n"

// NewScratchProject makes, in a temporary directory, a project whose ./app is
// the Go package pkg. The caller must Remove it.
func NewScratchProject(programs, pkg, config string) (Project, error) {
	root, err := os.MkdirTemp("", "sandpit-")
	if err != nil {
		return Project{}, err
	}
	p := Project{Dir: filepath.Join(root, "service"), Home: filepath.Join(root, "state")}
	p.Programs, err = filepath.Abs(programs)
	err = errors.Join(err,
		fixture.WriteFiles(p.Dir, map[string]string{"serverless.yml": config, "app/Dockerfile": ScratchDockerfile}),
		fixture.BuildStatic(pkg, filepath.Join(p.Dir, "app", "app")))
	if err != nil {
		return p, errors.Join(err, os.RemoveAll(root))
	}
	return p, nil
}

// Remove deletes a scratch project. The program's main must have called build.Init.
func (p Project) Remove() error {
	root := filepath.Dir(p.Home)
	if os.RemoveAll(root) == nil {
		return nil
	}
	// A normal user's build cache can hold files of other ids.
	builder := build.Builder{Dir: state.Home(p.Home).Builder()}
	return errors.Join(builder.Clear(context.Background()), os.RemoveAll(root))
}

// Dev is a `sandpit dev` that is ready.
type Dev struct {
	*Process
	Endpoint string
	Client   *client.Client
}

// StartDev starts a command for `sandpit dev`, and waits until it is ready.
func StartDev(ctx context.Context, cmd *exec.Cmd) (*Dev, error) {
	process, err := Start(cmd)
	if err != nil {
		return nil, err
	}
	endpoint, err := process.AwaitReady(ctx)
	if err != nil {
		_ = process.Interrupt() // err has what it printed
		return nil, err
	}
	local, err := client.NewLocal(endpoint)
	return &Dev{process, endpoint, local}, err
}

// Get makes a token, and returns the body of a 200 from the MicroVM's default port.
func Get(ctx context.Context, vm *client.MicroVM, path string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, path, nil)
	if err != nil {
		return "", err
	}
	response, err := vm.Transport(engine.DefaultPort).RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s %s", path, response.Status, body)
	}
	return string(body), err
}
