//go:build linux

package exec

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (r rig) awaitNoProcess(vm *client.MicroVM, pattern string) {
	testkit.Eventually(r, "no process is "+pattern, func() bool { return r.sh(vm, "ps -o args | grep -x '"+pattern+"' || true") == "" })
}

func testExec(r rig) {
	vm := r.launch(false)
	stdout, stderr := r.sandpit(7, "in\x00\xff", "exec", vm.ID, "--", "sh", "-c", "cat; echo $MOOD $PWD $(id -u); echo apart >&2; exit 7")
	r.equal(stdout, "in\x00\xffcalm /work 0\n")
	r.equal(stderr, "apart\n")
	stdout, _ = r.sandpit(0, "", "exec", vm.ID, "--env", "MOOD=a b", "--workdir", "/tmp", "--user", "12:34", "--", "sh", "-c", "echo $MOOD $PWD $(id -u) $(id -g) > /dev/stdout")
	r.equal(stdout, "a b /tmp 12 34\n")
	stdout, _ = r.sandpit(0, "", "exec", vm.ID, "--tty", "--no-stdin", "--", "sh", "-c", "test -t 0 && stty size >&2")
	r.equal(stdout, "24 80\r\n")
	r.sandpit(0, "no newline", "exec", vm.ID, "--tty", "--", "sh", "-c", "cat > typed")
	r.equal(r.sh(vm, "cat typed"), "no newline")

	r.refuses(124, "--timeout", "exec", vm.ID, "--timeout", "0.5", "--", "sh", "-c", "sleep 1001 & sleep 1001; true")
	r.awaitNoProcess(vm, ".*sleep 1001")
	r.equal(r.sh(vm, "(until test -e go; do sleep 0.05; done; echo late; touch survived) & echo left"), "left\n")
	r.sh(vm, "touch go; until test -e survived; do sleep 0.05; done")
}

func testDetached(r rig) {
	vm := r.launch(false)
	printed, _ := r.sandpit(0, "", "exec", vm.ID, "--detach", "--stdin", "--", "sh", "-c", "echo first; read word; echo $word; exit 3")
	id := strings.TrimSpace(printed)
	testkit.Eventually(r, "it has printed", func() bool {
		printed, _ = r.sandpit(0, "", "exec", vm.ID, "--output", id)
		return printed == "first\n"
	})
	printed, _ = r.sandpit(3, "second\n", "exec", vm.ID, "--attach", id, "--stdin")
	r.equal(printed, "first\nsecond\n")

	chatty := testkit.Must(vm.Start(r.ctx, client.Command{Args: shell("head -c 3000000 /dev/zero; touch printed; sleep 1000")}))(r.T)
	r.sh(vm, "until test -e printed; do sleep 0.05; done")
	r.sandpit(0, "", "exec", vm.ID, "--kill", chatty, "--signal", "TERM")
	var kept bytes.Buffer
	result := testkit.Must(vm.Attach(r.ctx, chatty, client.Command{Stdout: &kept}))(r.T)
	if result.ExitCode != 128+15 || result.DroppedBytes == 0 || result.DroppedBytes+int64(kept.Len()) != 3000000 {
		r.Errorf("%+v, with %d bytes kept", result, kept.Len())
	}

	if result := testkit.Must(vm.Wait(r.ctx, id))(r.T); result != (client.ExecResult{ExitCode: 3}) {
		r.Errorf("waiting gave %+v", result)
	}

	var listed []wire.CommandStatus
	testkit.Eventually(r, "only the detached commands are listed", func() bool {
		printed, _ = r.sandpit(0, "", "exec", vm.ID, "--list", "--json")
		return json.Unmarshal([]byte(printed), &listed) == nil && len(listed) == 2
	})
	if listed[0].ID != id || *listed[0].ExitCode != 3 || listed[1].ID != chatty {
		r.Errorf("listed %s", printed)
	}
}

func testErrors(r rig) {
	vm := r.launch(false)
	r.refuses(125, "MicroVM not found", "exec", "microvm-00000000-0000-0000-0000-000000000000", "--", "sh")
	r.refuses(125, "Put -- before", "exec", vm.ID, "ls", "-l")
	r.refuses(127, `no program "nope"`, "exec", vm.ID, "--", "nope")
	r.refuses(127, "no program /bin/nope", "exec", vm.ID, "--", "/bin/nope")
	r.refuses(125, "no directory /nope", "exec", vm.ID, "--workdir", "/nope", "--", "sh")
	r.refuses(125, "[detach list]", "exec", vm.ID, "--list", "--detach")
	r.refuses(125, "not UTF-8", "exec", vm.ID, "--", "rm", "\xff")
	foreign, platform := testkit.ForeignProgram()
	r.sandpit(0, foreign, "exec", vm.ID, "--", "sh", "-c", "cat > foreign && chmod +x foreign")
	r.refuses(125, "foreign is for another processor: it is built for "+platform, "exec", vm.ID, "--", "./foreign")
	r.sh(vm, "mkdir -m 700 /private")
	r.refuses(125, "user 12 may not enter /private", "exec", vm.ID, "--user", "12", "--workdir", "/private", "--", "sh")
	r.refuses(125, "nobody-here", "exec", vm.ID, "--user", "nobody-here", "--", "sh")
	r.refuses(125, "no command cmd-nope", "exec", vm.ID, "--attach", "cmd-nope")
	r.refuses(1, "no file or directory /nope", "cp", vm.ID+":/nope", r.TempDir())
	_, err := vm.Exec(r.ctx, client.Command{Args: shell(strings.Repeat(" ", 200_000))})
	if !strings.Contains(fmt.Sprint(err), "arguments or variables of /bin/sh are too long") {
		r.Errorf("a long argument: %v", err)
	}
	r.suspend(vm)
	_, err = vm.Exec(r.ctx, client.Command{Args: shell("true")})
	r.is(err, client.ErrNotRunning)

	unknown := testkit.Must(r.client.Find(r.ctx, vm.ID))(r.T)
	unknown.ID = "microvm-00000000-0000-0000-0000-000000000000"
	_, stateErr := unknown.State(r.ctx)
	_, getErr := unknown.HTTPClient().Get("/")
	for _, err := range []error{stateErr, getErr, unknown.Suspend(r.ctx), unknown.Resume(r.ctx), unknown.Close(), unknown.Await(r.ctx, client.Running)} {
		r.is(err, client.ErrNotFound)
	}
}

func testCancel(r rig) {
	vm := r.launch(false)
	ctx, cancel := context.WithCancel(r.ctx)
	stdout := r.begin(ctx, vm, client.Command{Args: shell("sleep 1002 & echo up; wait")})
	r.take(stdout, 3)
	cancel()
	_, err := io.ReadAll(stdout)
	r.is(err, context.Canceled)
	r.awaitNoProcess(vm, ".*sleep 1002")
}

// numbers is 7 MB: more than a request that is not streamed may be, and than a command's kept output.
var numbers = sync.OnceValue(func() string {
	var text strings.Builder
	for i := range 1_000_000 {
		fmt.Fprintln(&text, i)
	}
	return text.String()
})

func testSuspend(r rig) {
	vm, input := r.launch(false), numbers()
	held, release := io.Pipe() // so that the command outlasts both suspends, however much is buffered
	defer release.Close()
	stdout := r.begin(r.ctx, vm, client.Command{Args: shell("cat"), Stdin: io.MultiReader(strings.NewReader(input), held)})
	var got string
	for range 2 {
		got += r.take(stdout, 1<<20)
		r.suspend(vm)
		testkit.Check(r, vm.Resume(r.ctx))
	}
	release.Close()
	r.equal(got+string(testkit.Must(io.ReadAll(stdout))(r.T)), input)

	waking := r.launch(true)
	id := testkit.Must(waking.Start(r.ctx, client.Command{Args: shell("echo before; cat"), OpenStdin: true}))(r.T)
	r.suspend(waking)
	var output bytes.Buffer
	testkit.Must(waking.Attach(r.ctx, id, client.Command{Stdin: strings.NewReader("after"), Stdout: &output}))(r.T)
	r.equal(output.String(), "before\nafter")
}

func testEndMidCall(r rig) {
	vm := r.launch(false)
	r.sh(vm, "truncate -s 4G large")
	stdout := r.begin(r.ctx, vm, client.Command{Args: shell("echo up; sleep 1000")})
	r.take(stdout, 3)
	file := testkit.Must(vm.OpenFile(r.ctx, "large"))(r.T)
	defer file.Close()
	testkit.Check(r, vm.Terminate(r.ctx))
	for _, call := range []io.Reader{stdout, file} {
		_, err := io.Copy(io.Discard, call)
		if r.is(err, client.ErrTerminated); !strings.Contains(fmt.Sprint(err), "during the call") {
			r.Errorf("it says %v", err)
		}
	}
	r.is(vm.Suspend(r.ctx), client.ErrTerminated)
	r.is(vm.Resume(r.ctx), client.ErrTerminated)
	r.refuses(125, "has terminated", "exec", vm.ID, "--", "sh")
}

func testFork(r rig) {
	vm, half := r.launch(false), numbers()[:3<<20]
	input := half + half
	testkit.Check(r, vm.WriteFile(r.ctx, "half", strings.NewReader(half), 0))
	stdout := r.begin(r.ctx, vm, client.Command{Args: shell("cat half; until test -e go; do sleep 0.05; done; cat half; exit 5")})
	got := r.take(stdout, 1)
	child := testkit.Must(vm.Fork(r.ctx, client.Fork{Count: 1}))(r.T)[0]
	r.Cleanup(func() { testkit.Check(r, child.Terminate(r.ctx)) })
	r.sh(vm, "touch go")
	testkit.Check(r, child.WriteFile(r.ctx, "go", strings.NewReader(""), 0))
	r.equal(got+string(testkit.Must(io.ReadAll(stdout))(r.T)), input)

	// No one reads the child's copy, which runs to its end all the same.
	testkit.Eventually(r, "the child's command ends", func() bool {
		commands := testkit.Must(child.Commands(r.ctx))(r.T)
		return len(commands) == 1 && commands[0].ExitCode == 5 && commands[0].OutputBytes == int64(len(input))
	})
}

func testNoNullDevice(r rig) {
	vm := r.launch(true)
	r.sh(vm, "rm /dev/null")
	r.suspend(vm)
	r.equal(r.sh(vm, "cat; echo works"), "works\n")
}
