//go:build linux

package main

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	goruntime "runtime"
	"time"

	"github.com/google/uuid"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// .ci/run makes what these name.
const sdksVariable, interpreterVariable = "SANDPIT_TEST_E2B", "SANDPIT_TEST_INTERPRETER"

const pandasCode = `import pandas as pd; print(pd.DataFrame({"a": [1, 2, 3]})["a"].sum())`

//go:embed e2b.mjs
var e2bScript string

// e2b measures the templates of `sandpit init e2b` through E2B's own SDK.
func (s settings) e2b(ctx context.Context, c *cleanup) error {
	sdks, archive := os.Getenv(sdksVariable), os.Getenv(interpreterVariable)
	if s.docker == "" || sdks == "" || archive == "" || os.Geteuid() != 0 {
		fmt.Printf("\nE2B is left out. It needs root, Docker, %s and %s.\n", sdksVariable, interpreterVariable)
		return nil
	}
	base := "sandpit-bench-" + uuid.NewString()
	if _, err := s.dockerCommand(ctx, "import", "--change", "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin", archive, base); err != nil {
		return err
	}
	c.later(s.dockerLater(ctx, "rmi", "--force", base))
	project, err := s.newE2BProject(ctx, c, base)
	if err != nil {
		return err
	}
	var sdk func(measure string) func(context.Context) (float64, error)
	if err := withNoRouteOut(func() (err error) { sdk, err = startSDK(ctx, c, project, sdks); return err }); err != nil {
		return err
	}

	runAndExec := func(ctx context.Context) (float64, error) {
		began := time.Now()
		id, err := s.dockerCommand(ctx, "run", "--detach", base, "sleep", "infinity")
		if err != nil {
			return 0, err
		}
		_, err = s.dockerCommand(ctx, "exec", id, "/bin/bash", "-l", "-c", "echo hello")
		return since(began), errors.Join(err, s.dockerLater(ctx, "rm", "--force", id)())
	}
	const (
		command, dockerCommand = "create, then commands.run", "docker run, then docker exec"
		warm, cold             = "create, then runCode with pandas", "create, then a cold Python with pandas"
	)
	r, err := sample(ctx, "E2B's SDK, from nothing to a first result", "ms", s.rounds,
		step{command, sdk("command")}, step{dockerCommand, runAndExec}, step{warm, sdk("warm")}, step{cold, sdk("cold")},
		step{"docker run of a cold Python with pandas", timed(func(ctx context.Context) error {
			_, err := s.dockerCommand(ctx, "run", "--rm", base, "python3", "-c", pandasCode)
			return err
		})})
	r.judge(atMost(command, 0.2, dockerCommand), atMost(warm, 0.1, cold), atMost(warm, 0.1, "docker run of a cold Python with pandas"))
	return err
}

// newE2BProject is the example, on a base in Docker that has its packages.
func (s settings) newE2BProject(ctx context.Context, c *cleanup, base string) (harness.Project, error) {
	root, err := os.MkdirTemp("", "sandpit-")
	if err != nil {
		return harness.Project{}, err
	}
	project := harness.Project{Programs: s.programs, Dir: root, Home: filepath.Join(root, "state"), Env: []string{"DOCKER_HOST=" + s.docker}}
	c.later(project.Remove)
	if _, err := output(project.Command(ctx, "init", "e2b", "bench")); err != nil {
		return project, err
	}
	project.Dir = filepath.Join(root, "bench")
	dockerfile, err := os.ReadFile(filepath.Join(project.Dir, "sandbox", "Dockerfile"))
	return project, errors.Join(err, fixture.WriteFiles(project.Dir, map[string]string{
		"sandbox/Dockerfile": regexp.MustCompile(`(?m)^FROM \S+`).ReplaceAllString(string(dockerfile), "FROM "+base), "bench.mjs": e2bScript,
	}))
}

// withNoRouteOut gives the processes that start starts a network of their own, since an SDK may dial its maker's hosts.
func withNoRouteOut(start func() error) error {
	result := make(chan error)
	go func() {
		goruntime.LockOSThread() // for good, so that the thread ends with this goroutine
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo", Index: 1}})
		}
		if err == nil {
			err = start()
		}
		result <- err
	}()
	return <-result
}

// startSDK starts dev and e2b.mjs, and returns the script's measures.
func startSDK(ctx context.Context, c *cleanup, project harness.Project, sdks string) (func(string) func(context.Context) (float64, error), error) {
	dev, err := startDev(ctx, c, project)
	if err != nil {
		return nil, err
	}
	node := exec.CommandContext(ctx, filepath.Join(sdks, "node", "bin", "node"), "bench.mjs", pandasCode)
	node.Dir, node.Stderr, node.Env = project.Dir, os.Stderr, regexp.MustCompile(`E2B_\w+=\S+`).FindAllString(dev.Stderr.String(), -1)
	names, noStdin := node.StdinPipe()
	stdout, noStdout := node.StdoutPipe()
	if err := errors.Join(noStdin, noStdout, os.Symlink(filepath.Join(sdks, "new", "node_modules"), filepath.Join(project.Dir, "node_modules")), node.Start()); err != nil {
		return nil, err
	}
	c.later(func() error { return errors.Join(names.Close(), node.Wait()) })
	results := bufio.NewReader(stdout)
	return func(measure string) func(context.Context) (float64, error) {
		return func(context.Context) (took float64, err error) {
			if _, err = fmt.Fprintln(names, measure); err == nil {
				_, err = fmt.Fscanln(results, &took)
			}
			return took, err
		}
	}, nil
}
