//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"sync/atomic"
	"time"
)

// firstPort is below the range that Linux hands out, so that no connection has taken it.
const firstPort = 21000

var portsUsed atomic.Int32

func (s settings) dockerCommand(ctx context.Context, args ...string) (string, error) {
	return output(exec.CommandContext(ctx, "docker", append([]string{"--host", s.docker}, args...)...))
}

// dockerLater returns a command that runs even after Ctrl-C.
func (s settings) dockerLater(ctx context.Context, args ...string) func() error {
	return func() error {
		_, err := s.dockerCommand(context.WithoutCancel(ctx), args...)
		return err
	}
}

func (st *stage) dockerBuild(ctx context.Context) error {
	tag := fmt.Sprint(st.tag, ":", time.Now().UnixNano())
	_, err := st.dockerCommand(ctx, "build", "--quiet", "--tag", tag, "--tag", st.tag, st.artifact())
	if err == nil {
		st.later(func() error {
			_ = st.dockerLater(ctx, "rmi", st.tag)() // only the latest build has this name
			return st.dockerLater(ctx, "rmi", tag)()
		})
	}
	return err
}

type container struct {
	name, url string
	remove    func() error
}

// dockerRun starts a container and waits for its first reply. The container must be removed even if it fails.
func (st *stage) dockerRun(ctx context.Context) (container, error) {
	port := firstPort + portsUsed.Add(1)
	address := fmt.Sprint("127.0.0.1:", port)
	c := container{name: fmt.Sprint(st.tag, "-", port), url: "http://" + address}
	c.remove = st.dockerLater(ctx, "rm", "--force", c.name)
	if _, err := st.dockerCommand(ctx, "run", "--detach", "--name", c.name, "--publish", address+":8080", st.tag); err != nil {
		return c, err
	}
	return c, c.awaitReply(ctx)
}

var noKeepAlive = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// awaitReply polls, since Docker does not say when an app listens.
func (c container) awaitReply(ctx context.Context) error {
	for began := time.Now(); ; time.Sleep(time.Millisecond + time.Since(began)/50) {
		response, err := noKeepAlive.Get(c.url)
		if err == nil {
			_, err = io.Copy(io.Discard, response.Body)
			response.Body.Close()
			return err
		}
		if ctx.Err() != nil || time.Since(began) > time.Minute {
			return fmt.Errorf("%w\nThe engine's published ports must be on this loopback", err)
		}
	}
}
