package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/remote"
	"github.com/sandpit/sandpit/internal/util/bounded"
	"github.com/sandpit/sandpit/internal/util/detach"
)

// keepAwakeFlag is the hidden flag with which exec leaves a process behind, to keep a MicroVM on AWS from going idle.
const keepAwakeFlag = "keep-awake"

// connectedLine is what that process prints when it is under way.
const connectedLine = "connected\n"

// listTimeout bounds a wait for the list of commands, which would otherwise last as long as a suspend.
const listTimeout = 30 * time.Second

// keepAwake leaves that process, if the MicroVM has an idle policy. AWS counts only traffic as activity, and a detached command makes none.
func (a *app) keepAwake(ctx context.Context, t *target, vm *client.MicroVM) error {
	found, err := lambdamicrovms.NewFromConfig(*t.settings).GetMicrovm(ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: &vm.ID})
	if err != nil || found.IdlePolicy == nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	// Our own arguments would show the command's variables to other users for as long as it runs.
	args := []string{"exec", vm.ID, "--aws", "--" + keepAwakeFlag, "--region", t.region, "--aws-profile", a.config.Profile, "--config", a.config.File, "--stage", a.config.Stage}
	for _, param := range a.config.Params {
		args = append(args, "--param", param)
	}
	cmd := exec.Command(self, args...)
	detach.FromSignals(cmd)
	said, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	defer said.Close()
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	// It must have connected before we return, or that could undo a suspend which follows.
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { said.Close() })()
	switch line, _ := bufio.NewReader(said).ReadString('\n'); {
	case line != connectedLine && line != "":
		return errors.New(strings.TrimSpace(strings.TrimPrefix(line, "Error: ")))
	case line != "" && isTerminal(a.Err): // a script may be collecting the command's id with its stderr
		a.note("Process %d of this machine keeps the MicroVM from going idle until its commands end.", cmd.Process.Pid)
	}
	return nil
}

// waitForCommands is that process. It takes one of the MicroVM's few connections, so it leaves at once if there is another.
func (a *app) waitForCommands(ctx context.Context, vm *client.MicroVM) error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	lock := flock.New(filepath.Join(cache, "sandpit", "awake", filepath.Base(vm.ID)))
	if err := os.MkdirAll(filepath.Dir(lock.Path()), 0o700); err != nil {
		return err
	}
	ctx = remote.WithoutWaking(ctx)
	for {
		if isOurs, err := lock.TryLock(); !isOurs {
			return err
		}
		err := a.waitUntilNoneRuns(ctx, vm)
		_, _ = os.Remove(lock.Path()), lock.Unlock() // at worst an empty file is left
		if err != nil {
			return err
		}
		// A command that began just now found the lock taken.
		briefly, cancel := context.WithTimeout(ctx, listTimeout) // if it has been suspended since, none did
		id, err := firstRunning(briefly, vm)
		if cancel(); id == "" || !bounded.Sleep(ctx, time.Second) {
			return err
		}
	}
}

func (a *app) waitUntilNoneRuns(ctx context.Context, vm *client.MicroVM) error {
	for {
		id, err := firstRunning(ctx, vm)
		if id == "" {
			return err
		}
		fmt.Fprint(a.Out, connectedLine) // only the first has a reader
		if _, err := vm.Wait(ctx, id); err != nil && !errors.Is(err, client.ErrNoCommand) {
			return err
		}
		bounded.Sleep(ctx, time.Second) // or a guest could make this spin
	}
}

func firstRunning(ctx context.Context, vm *client.MicroVM) (id string, _ error) {
	commands, err := vm.Commands(ctx)
	if index := slices.IndexFunc(commands, func(c client.CommandInfo) bool { return c.Running }); index >= 0 {
		return commands[index].ID, nil
	}
	return "", err
}
