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
	"strings"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandpit/sandpit/internal/node/helpers"
)

// bare drives gVisor with its own commands, as a user of runsc would. Its guests have no network but a loopback.
type bare struct {
	runsc, dir string
	// parent is a running guest, and the snapshot is of it.
	parent string
	made   int
}

func newBare(ctx context.Context, st *stage) (*bare, error) {
	b := &bare{runsc: filepath.Join(st.programs, helpers.Runsc), dir: filepath.Join(filepath.Dir(st.project.Home), "bare")}
	root := filepath.Join(b.dir, "root")
	config, _ := json.Marshal(specs.Spec{ // plain data cannot fail
		Version: specs.Version, Root: &specs.Root{Path: root}, Linux: &specs.Linux{},
		Process: &specs.Process{Args: st.app.command, Env: []string{"PATH=/usr/bin:/bin"}, Cwd: "/"},
	})
	err := errors.Join(os.CopyFS(filepath.Join(root, "srv"), os.DirFS(st.artifact())), os.WriteFile(filepath.Join(b.dir, "config.json"), config, 0o600))
	if err == nil && st.app.script != "" {
		_, err = output(exec.CommandContext(ctx, "tar", "-C", root, "-xf", st.app.base.path()))
	}
	if err != nil {
		return nil, err
	}
	b.parent = b.newID()
	st.later(func() error { return b.remove(b.parent) })
	if err := b.command(ctx, "run", "--detach", b.parent); err != nil {
		return nil, err
	}
	for began := time.Now(); !strings.Contains(b.log(), "listening"); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			return nil, errors.New("the app did not start under runsc: " + b.log())
		}
	}
	return b, b.checkpoint(ctx)
}

// newID gives ids of one length, since runsc matches them by prefix.
func (b *bare) newID() string {
	b.made++
	return fmt.Sprintf("bare-%d-%05d", os.Getpid(), b.made)
}

func (b *bare) log() string {
	text, _ := os.ReadFile(filepath.Join(b.dir, "log"))
	return string(text)
}

func (b *bare) command(ctx context.Context, args ...string) error {
	log, err := os.OpenFile(filepath.Join(b.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	flags := []string{"--root=" + b.dir, "--network=none", "--overlay2=root:dir=" + b.dir, "--ignore-cgroups", "--gofer-network-namespace=new"}
	cmd := exec.CommandContext(ctx, b.runsc, append(flags, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = b.dir, log, log
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("runsc %s: %w\n%s", args[0], err, b.log())
	}
	return nil
}

func (b *bare) checkpoint(ctx context.Context) error {
	if err := os.RemoveAll(filepath.Join(b.dir, "snapshot")); err != nil {
		return err
	}
	return b.command(ctx, "checkpoint", "--image-path=snapshot", "--compression=none", "--exclude-committed-zero-pages", "--leave-running", b.parent)
}

// restore is the command alone, with no request after it. The guest must be removed even if it fails.
func (b *bare) restore(ctx context.Context) (id string, err error) {
	id = b.newID()
	return id, b.command(ctx, "restore", "--detach", "--image-path=snapshot", id)
}

func (b *bare) remove(id string) error {
	return b.command(context.Background(), "delete", "--force", id)
}

// timeRestore includes a checkpoint if asked.
func (b *bare) timeRestore(withCheckpoint bool) func(context.Context) (float64, error) {
	return func(ctx context.Context) (float64, error) {
		began := time.Now()
		if withCheckpoint {
			if err := b.checkpoint(ctx); err != nil {
				return 0, err
			}
		}
		id, err := b.restore(ctx)
		return since(began), errors.Join(err, b.remove(id))
	}
}
