//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/google/uuid"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const (
	goApp = "github.com/sandpit/sandpit/tools/bench/apps/go"
	// The timeouts are for a burst, in which hooks wait their turn for the CPU.
	withHooks = "service: bench\nprovider: { name: aws }\nsandboxes:\n  app:\n    artifact: ./app\n    hooks: { port: 8080, ready: true, run: &t { timeout: 30 }, suspend: *t, resume: *t }\n"
	noHooks   = "sandboxes:\n  app:\n    artifact: ./app\n"
)

// stage has one app under dev with and without spares, in Docker, and under bare runsc.
type stage struct {
	settings
	cleanup
	name             string
	app              app
	project          harness.Project
	pooled, unpooled *harness.Dev
	// tag names Docker's image.
	tag string
	// bare is nil without root.
	bare *bare
}

// cleanup undoes things, last first.
type cleanup []func() error

func (c *cleanup) later(undo func() error) { *c = append(*c, undo) }

func (c *cleanup) close() (err error) {
	for _, undo := range slices.Backward(*c) {
		err = errors.Join(err, undo())
	}
	*c = nil
	return err
}

func (st *stage) artifact() string { return filepath.Join(st.project.Dir, "app") }

func (st *stage) setUp(ctx context.Context) (err error) {
	if st.project, err = st.newProject(&st.cleanup, goApp, withHooks); err != nil {
		return err
	}
	st.tag = "sandpit-bench-" + uuid.NewString()
	base, files := "scratch", map[string]string{"greeting": "hello"}
	if st.app.script != "" {
		base, files["server"] = st.tag+"-base", st.app.script
		if _, err := st.dockerCommand(ctx, "import", st.app.base.path(), base); err != nil {
			return err
		}
		st.later(st.dockerLater(ctx, "rmi", "--force", base))
		st.project.Env = []string{"DOCKER_HOST=" + st.docker} // where dev finds the base
		if err := os.Remove(filepath.Join(st.artifact(), "app")); err != nil {
			return err
		}
	}
	command, _ := json.Marshal(st.app.command) // strings cannot fail
	files["Dockerfile"] = fmt.Sprintf("FROM %s\nCOPY . /srv/\nCMD %s\n", base, command)
	if err := fixture.WriteFiles(st.artifact(), files); err != nil {
		return err
	}
	if st.pooled, err = startDev(ctx, &st.cleanup, st.project); err != nil {
		return err
	}
	if st.unpooled, err = startDev(ctx, &st.cleanup, st.project, "--spares", "0"); err != nil {
		return err
	}
	if st.docker != "" {
		if err := st.dockerBuild(ctx); err != nil {
			return err
		}
	}
	if os.Geteuid() == 0 {
		st.bare, err = newBare(ctx, st)
	}
	return err
}

func (s settings) newProject(c *cleanup, pkg, config string) (harness.Project, error) {
	project, err := harness.NewScratchProject(s.programs, pkg, config)
	if err == nil {
		c.later(project.Remove)
	}
	return project, err
}

func startDev(ctx context.Context, c *cleanup, project harness.Project, flags ...string) (*harness.Dev, error) {
	dev, err := harness.StartDev(ctx, project.Command(ctx, append([]string{"dev", "--port", "0"}, flags...)...))
	if err == nil {
		c.later(dev.Interrupt)
	}
	return dev, err
}

// An image is one that a server can launch.
type image struct {
	server *client.Client
	name   string
}

// imageOf returns the image of dev's only sandbox.
func imageOf(dev *harness.Dev) image { return image{dev.Client, "app"} }

func launch(ctx context.Context, dev *harness.Dev, path string) (*client.MicroVM, string, error) {
	return imageOf(dev).launch(ctx, path)
}

// launch is RunMicrovm, CreateMicrovmAuthToken and one request, with any run hook in between.
func (i image) launch(ctx context.Context, path string) (vm *client.MicroVM, reply string, err error) {
	if vm, err = i.server.Run(ctx, &lambdamicrovms.RunMicrovmInput{ImageIdentifier: &i.name}); err == nil {
		reply, err = harness.Get(ctx, vm, path)
	}
	return vm, reply, err
}

// timeLaunch leaves no MicroVM behind.
func (i image) timeLaunch(path string) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		var vm *client.MicroVM
		took, err := timed(func(ctx context.Context) (err error) { vm, _, err = i.launch(ctx, path); return err })(ctx)
		if err != nil {
			return 0, err
		}
		return took, terminate(ctx, vm)
	}
}

func suspend(ctx context.Context, vm *client.MicroVM) error {
	return errors.Join(vm.Suspend(ctx), vm.Await(ctx, types.MicrovmStateSuspended))
}

// resume resumes a MicroVM and waits for its first reply.
func resume(ctx context.Context, vm *client.MicroVM, path string) error {
	err := vm.Resume(ctx)
	if err == nil {
		_, err = harness.Get(ctx, vm, path)
	}
	return err
}

func terminate(ctx context.Context, vms ...*client.MicroVM) (err error) {
	for _, vm := range vms {
		err = errors.Join(err, vm.Terminate(ctx))
	}
	for _, vm := range vms {
		err = errors.Join(err, vm.Await(ctx, types.MicrovmStateTerminated))
	}
	return err
}

func output(cmd *exec.Cmd) (string, error) {
	text, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, text)
	}
	return strings.TrimSpace(string(text)), err
}
