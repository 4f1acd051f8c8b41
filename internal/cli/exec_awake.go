package cli

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/gofrs/flock"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/util/detach"
)

// keepAwakeFlag is the hidden flag with which exec leaves a process behind, to keep a MicroVM on AWS from going idle.
const keepAwakeFlag = "keep-awake"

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
	if err := cmd.Start(); err != nil {
		return err
	}
	if isTerminal(a.Err) { // a script may be collecting the command's id with its stderr
		a.note("Process %d of this machine keeps the MicroVM from going idle until its commands end.", cmd.Process.Pid)
	}
	return cmd.Process.Release()
}

// waitForCommands is that process. Each takes one of the MicroVM's few connections, so one runs at a time,
// and one more waits its turn for a command that began just as the first was leaving.
func waitForCommands(ctx context.Context, vm *client.MicroVM) error {
	dir, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	dir = filepath.Join(dir, "sandpit", "awake", filepath.Base(vm.ID))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	next, running := flock.New(filepath.Join(dir, "next")), flock.New(filepath.Join(dir, "running"))
	if isNext, err := next.TryLock(); !isNext {
		return err
	}
	if _, err := running.TryLockContext(ctx, time.Second); err != nil {
		return err
	}
	_ = next.Unlock() // at worst it is held until this process ends
	defer func() {
		if isLast, _ := next.TryLock(); isLast {
			_ = os.RemoveAll(dir) // they are empty files
		}
	}()
	for {
		commands, err := vm.Commands(ctx)
		index := slices.IndexFunc(commands, func(c client.CommandInfo) bool { return c.Running })
		if index < 0 {
			return err
		}
		if _, err := vm.Wait(ctx, commands[index].ID); err != nil && !errors.Is(err, client.ErrNoCommand) {
			return err
		}
	}
}
