package mcp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/sandpit/sandpit/internal/util/detach"
)

// Engine is a child process that runs MicroVMs until its stdin closes. It is separate because MCP clients often kill their
// server, which would leave the guests running.
type Engine struct {
	Endpoint string
	cmd      *exec.Cmd
	stdin    io.Closer
}

// StartEngine starts a command that calls [HoldEngine], and waits until it is ready.
func StartEngine(ctx context.Context, cmd *exec.Cmd) (*Engine, error) {
	detach.FromSignals(cmd)
	stdin, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	e := &Engine{cmd: cmd, stdin: stdin}
	defer context.AfterFunc(ctx, func() { stdin.Close() })()
	output := bufio.NewReader(out)
	first, _ := output.ReadString('\n') // at its end, Close says why
	if strings.HasPrefix(first, "http://") {
		e.Endpoint = strings.TrimSpace(first)
		return e, nil
	}
	rest, _ := io.ReadAll(output)
	err := e.Close()
	if reason := strings.TrimSpace(first + string(rest)); reason != "" {
		err = errors.New(reason)
	}
	return nil, cmp.Or(err, errors.New("the engine ended before it was ready"))
}

// Close waits until the engine has terminated its MicroVMs.
func (e *Engine) Close() error {
	e.stdin.Close()
	if err := e.cmd.Wait(); err != nil {
		return fmt.Errorf("the engine: %w", err)
	}
	return nil
}

// HoldEngine is the other end of StartEngine. It prints the engine's URL, or why there is none.
func HoldEngine(ctx context.Context, in io.Reader, out io.Writer, start func(context.Context) (endpoint string, _ io.Closer, _ error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, in)
		cancel()
	}()
	endpoint, engine, err := start(ctx)
	if err != nil {
		fmt.Fprintln(out, err)
		return err
	}
	fmt.Fprintln(out, endpoint)
	<-ctx.Done()
	return engine.Close()
}
