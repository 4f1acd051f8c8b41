//go:build unix

package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
)

const (
	// dataBytes is enough for many frames, and for every value of a byte.
	dataBytes    = 256 << 10
	pollInterval = 2 * time.Second
	guestFile    = "/tmp/copied"
)

// journey is what a new user does, in order.
type journey struct {
	options
	stage   stage
	sandpit sandpit

	// Earlier steps leave these for later ones.
	microVM, detached, copied string
}

// follow stops at the first step that fails.
func (j *journey) follow(ctx context.Context) error {
	for _, step := range []struct {
		name string
		take func(context.Context) error
	}{
		{"deploy", j.deploy}, {"invoke", j.invoke}, {"run", j.launch}, {"inventory", j.findEverything},
		{"exec", j.exec}, {"detach", j.detach}, {"cp", j.copyIn}, {"logs", j.logs},
		{"suspend", j.suspend}, {"resume", j.resume}, {"attach", j.attach}, {"cp back", j.copyOut},
		{"terminate", j.terminate}, {"remove", j.remove}, {"leftovers", j.findNothing},
	} {
		log.Print("== ", step.name)
		if err := step.take(ctx); err != nil {
			return fmt.Errorf("%s: %w", step.name, cmp.Or(context.Cause(ctx), err))
		}
	}
	return nil
}

// eventually repeats a check that AWS may be late to satisfy, and returns its last error.
func (j *journey) eventually(ctx context.Context, check func() error) error {
	for end := time.Now().Add(j.maxLag); ; {
		err := check()
		if err == nil || time.Now().After(end) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pollInterval):
		}
	}
}

func (j *journey) deploy(ctx context.Context) error { return j.sandpit.show(ctx, "deploy") }

func (j *journey) invoke(ctx context.Context) error {
	const want = `{"method":"POST","path":"/hello","body":"hi"}`
	reply, err := j.sandpit.output(ctx, "invoke", "--aws", "--path", "/hello", "--data", "hi")
	if err == nil && reply != want {
		err = fmt.Errorf("the reply is %q, want %q", reply, want)
	}
	return err
}

// launch gives the MicroVM a deadline, so that it stops costing money even if this program is killed.
func (j *journey) launch(ctx context.Context) (err error) {
	j.microVM, err = j.sandpit.output(ctx, "run", "--aws", "--max-duration", defaultDeadline.String())
	return err
}

// findEverything shows that the search for leftovers can find each kind.
func (j *journey) findEverything(ctx context.Context) error {
	return j.eventually(ctx, func() error {
		for _, kind := range j.stage.kinds() {
			if found, err := kind.find(ctx); err != nil || len(found) == 0 {
				return cmp.Or(err, fmt.Errorf("the stage has no %s", kind.name))
			}
		}
		return nil
	})
}

// inGuest returns the arguments that run a command in the MicroVM.
func (j *journey) inGuest(command ...string) []string {
	return slices.Concat([]string{"exec", "--aws", j.microVM, "--"}, command)
}

func (j *journey) exec(ctx context.Context) error {
	data := string(randomBytes(dataBytes))
	return j.sandpit.expect(ctx, result{stdout: data, stderr: "done\n", code: 7}, data, j.inGuest("sh", "-c", "cat; echo done >&2; exit 7")...)
}

// detach starts a command that cannot end until attach lets it.
func (j *journey) detach(ctx context.Context) (err error) {
	j.detached, err = j.sandpit.output(ctx, "exec", "--aws", j.microVM, "--detach", "--",
		"sh", "-c", "echo before; until [ -e /tmp/resumed ]; do sleep 1; done; echo after; exit 3")
	return err
}

func (j *journey) copyIn(ctx context.Context) error {
	data := randomBytes(dataBytes)
	j.copied = string(data)
	if err := os.WriteFile(filepath.Join(j.sandpit.dir, "sent"), data, 0o644); err != nil {
		return err
	}
	if _, err := j.sandpit.output(ctx, "cp", "--aws", "sent", j.microVM+":"+guestFile); err != nil {
		return err
	}
	sum := fmt.Sprintf("%x  %s\n", sha256.Sum256(data), guestFile)
	return j.sandpit.expect(ctx, result{stdout: sum}, "", j.inGuest("sha256sum", guestFile)...)
}

// logs has the app print a line. RunMicrovm does not inherit the image's log group, so the line arrives only if the launch named it.
func (j *journey) logs(ctx context.Context) error {
	const line = "GET /logged"
	if _, err := j.sandpit.output(ctx, j.inGuest("node", "-e", "fetch('http://127.0.0.1:8080/logged')")...); err != nil {
		return err
	}
	return j.eventually(ctx, func() error {
		if err := j.stage.checkLogged(ctx, line); err != nil {
			return err
		}
		printed, err := j.sandpit.output(ctx, "logs", "--aws", "--microvm", j.microVM, "--startTime", "1h")
		if err == nil && !slices.Contains(strings.Split(printed, "\n"), line) {
			err = fmt.Errorf("sandpit logs did not print %q, but %q", line, printed)
		}
		return err
	})
}

func (j *journey) suspend(ctx context.Context) error {
	return j.changeState(ctx, "suspend", types.MicrovmStateSuspended)
}

func (j *journey) resume(ctx context.Context) error {
	return j.changeState(ctx, "resume", types.MicrovmStateRunning)
}

func (j *journey) terminate(ctx context.Context) error {
	return j.changeState(ctx, "terminate", types.MicrovmStateTerminated)
}

func (j *journey) changeState(ctx context.Context, command string, want types.MicrovmState) error {
	if _, err := j.sandpit.output(ctx, command, "--aws", j.microVM); err != nil {
		return err
	}
	return j.eventually(ctx, func() error { return j.stage.checkState(ctx, j.microVM, want) })
}

func (j *journey) attach(ctx context.Context) error {
	if _, err := j.sandpit.output(ctx, j.inGuest("touch", "/tmp/resumed")...); err != nil {
		return err
	}
	return j.sandpit.expect(ctx, result{stdout: "before\nafter\n", code: 3}, "", "exec", "--aws", j.microVM, "--attach", j.detached)
}

func (j *journey) copyOut(ctx context.Context) error {
	return j.sandpit.expect(ctx, result{stdout: j.copied}, "", "cp", "--aws", j.microVM+":"+guestFile, "-")
}

func (j *journey) remove(ctx context.Context) error {
	return j.sandpit.show(ctx, "remove", "--terminate")
}

func (j *journey) findNothing(ctx context.Context) error {
	return j.eventually(ctx, func() error { return j.stage.checkGone(ctx) })
}
