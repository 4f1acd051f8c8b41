//go:build linux

package exec

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/awsfront"
	"github.com/sandpit/sandpit/internal/testkit/harness"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const role = "arn:aws:iam::000000000000:role/deployed"

// awsRig reaches a server only through what AWS offers.
type awsRig struct {
	rig
	front    *awsfront.Front
	settings aws.Config
}

// behindFront starts a server for the rig's project, and deploys to it.
func (r rig) behindFront(serveFlags ...string) awsRig {
	var key aws.Credentials
	printed, _ := r.sandpit(0, "", "keys", "create", "--json", "admin")
	testkit.Check(r, json.Unmarshal([]byte(printed), &key))
	server := testrun.Start(r.T, r.project.Command(r.ctx, append([]string{
		"serve", "--listen", "127.0.0.1:0", "--domain", "vm.test", "--spares", "0", "--terminate-on-stop", "--accept-no-limits", "--log-format", "json",
	}, serveFlags...)...))
	r.endpoint = r.awaitServer(server)
	r.project.Env = []string{"AWS_ACCESS_KEY_ID=" + key.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + key.SecretAccessKey}
	r.sandpit(0, "", "deploy", "--endpoint", r.endpoint)
	r.flags, r.overShell = []string{"--aws"}, true
	return awsRig{rig: r, settings: aws.Config{Region: "us-east-1", Credentials: credentials.StaticCredentialsProvider{Value: key}}}
}

// run gives each test a front and a client of its own.
func (a awsRig) run(name string, test func(awsRig)) {
	a.rig.run(name, func(r rig) {
		a.rig, a.front = r, awsfront.New(r, r.endpoint)
		a.front.SetOutputs(map[string]string{"BoxImageIdentifier": image, "BoxExecutionRoleArn": role})
		a.settings.BaseEndpoint = &a.front.URL
		endpoint := "AWS_ENDPOINT_URL=" + a.front.URL
		a.project.Env = slices.Concat(r.project.Env, []string{endpoint})
		r.Cleanup(func() { // exec --detach leaves one, which must learn from the front that its MicroVM has ended
			testkit.Eventually(r, "no process is left", func() bool { return !anyProcessHas(endpoint) })
		})
		a.client = testkit.Must(client.NewAWS(a.settings))(r.T)
		r.Cleanup(func() { a.client.Close() })
		test(a)
		if sent := a.front.Counts().OwnRoutes; sent > 0 && name != "Probe" {
			r.Errorf("%d calls went to routes that AWS does not have", sent)
		}
	})
}

func anyProcessHas(variable string) bool {
	paths, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is valid
	return slices.ContainsFunc(paths, func(path string) bool {
		variables, _ := os.ReadFile(path) // a process may end meanwhile
		return bytes.Contains(variables, []byte(variable+"\x00"))
	})
}

func (a awsRig) runShared() {
	for _, shared := range overBothTransports {
		a.run(shared.name, func(a awsRig) { shared.test(a.rig) })
	}
}

func TestThroughTheShell(t *testing.T) {
	t.Parallel()
	a := newRig(t).behindFront()
	// These two mostly wait, so the rest run meanwhile.
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(func() { a.run("KeepsAwake", testKeepsAwake) })
	waiting.Go(func() { a.run("SilentLink", testSilentLink) })

	a.runShared()
	a.run("SetUpOnce", testSetUpOnce)
	a.run("SlowLinkThatDrops", testSlowLinkThatDrops)
	a.run("Crowd", testCrowd)
	a.run("LostHelper", testLostHelper)
	a.run("Refusals", testRefusals)
	a.run("Interrupt", testInterrupt)
	a.run("Job", testJob)
	a.run("MCP", testMCP)
	a.run("Probe", testProbe)
}

// noise is every kind of byte, after the sequences that a terminal or a shell would act on.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return "\x03\x04\x11\x13\x1a\x1c\x7f\r\n\r\x00~.\n" + guest.HelperMark + "damaged\n" + `{"type":"resize","cols":1,"rows":1}` + string(data)
}

func testSetUpOnce(a awsRig) {
	vm := a.launch(false)
	a.sandpit(0, "", "exec", vm.ID, "--", "sh", "-c", "true")
	first := a.front.Sent.Swap(0)
	a.sandpit(0, "", "exec", vm.ID, "--", "sh", "-c", "true")
	if second := a.front.Sent.Load(); first < 1<<20 || second > 4<<10 {
		a.Errorf("the first command sent %d bytes, and the second %d", first, second)
	}

	before := a.front.Counts()
	var commands sync.WaitGroup
	for i := range 4 * awsfront.MaxConnections {
		commands.Go(func() {
			a.equal(a.sh(testkit.Must(a.client.Find(a.ctx, vm.ID))(a.T), fmt.Sprint("echo ", i)), fmt.Sprintln(i))
		})
	}
	commands.Wait()
	if after := a.front.Counts(); after.Shells != before.Shells+1 || after.Tokens != before.Tokens+1 {
		a.Errorf("one client's commands took the counts from %+v to %+v", before, after)
	}
	a.equal(a.sh(vm, "cd /.sandpit-exec; stat -c '%n %a %u' * ; sha256sum <helper"), fmt.Sprintf("helper 700 0\nrun 700 0\n%x  -\n",
		sha256.Sum256(testkit.Must(os.ReadFile(filepath.Join(a.project.Programs, "sandpit-helper-"+runtime.GOARCH)))(a.T))))
	// Of its descriptors that are sockets, all are in the table of Unix ones.
	a.equal(a.sh(vm, `for s in $(ls -l /proc/$PPID/fd | sed -n 's/.*socket:.\([0-9]*\)./\1/p'); do grep -q " $s" /proc/net/unix && echo unix || echo $s; done | sort -u`), "unix\n")
}

func testSlowLinkThatDrops(a awsRig) {
	vm, data := a.launch(false), noise(1<<20)
	a.front.BytesPerSecond.Store(1 << 20)
	a.front.DropAfter.Store(300_000) // a fifth of the helper, too
	stdout, stderr := a.sandpit(9, data, "exec", vm.ID, "--", "sh", "-c", "echo >>runs; tee copy; echo done >&2; exit 9")
	a.equal(stdout, data)
	a.equal(stderr, "done\n")
	a.sandpit(0, data, "cp", "-", vm.ID+":sent")
	stdout, _ = a.sandpit(0, "", "cp", vm.ID+":sent", "-")
	a.equal(stdout, data)
	a.equal(a.sh(vm, "cmp copy sent; wc -l <runs; ls /.sandpit-exec"), "1\nhelper\nrun\n")
	if shells := a.front.Counts().Shells; shells < 20 {
		a.Errorf("it took only %d connections", shells)
	}

	a.front.DropAfter.Store(0)
	typed, keys := io.Pipe()
	echoed := a.begin(a.ctx, vm, client.Command{Args: shell("cat"), Stdin: typed})
	for _, word := range []string{"before", "after"} {
		fmt.Fprint(keys, word)
		a.equal(a.take(echoed, len(word)), word)
		a.front.ExpireTokens()
		a.front.Drop()
	}
	keys.Close()
	a.equal(string(testkit.Must(io.ReadAll(echoed))(a.T)), "")
	if a.front.Counts().Expired == 0 {
		a.Error("no expired token was tried")
	}
}

func testSilentLink(a awsRig) {
	vm := a.launch(false)
	stdout := a.begin(a.ctx, vm, client.Command{Args: shell("echo up; sleep 2; echo late")})
	a.take(stdout, 3)
	a.front.Stall()
	a.equal(string(testkit.Must(io.ReadAll(stdout))(a.T)), "late\n")
}

// More processes than the MicroVM takes connections, and all of them its first.
func testCrowd(a awsRig) {
	vm := a.launch(false)
	var processes []*harness.Process
	held, release, err := os.Pipe()
	testkit.Check(a, err)
	defer held.Close()
	defer release.Close()
	for i := range awsfront.MaxConnections + 3 {
		cmd := a.project.Command(a.ctx, "exec", "--aws", vm.ID, "--", "sh", "-c", fmt.Sprint("echo $PPID >>servers; cat; echo ", i))
		cmd.Stdin = held
		processes = append(processes, testkit.Must(harness.Start(cmd))(a.T))
	}
	testkit.Eventually(a, "the limit is reached", func() bool { return a.front.Counts().Crowded > 0 })
	release.Close()
	for i, process := range processes {
		testkit.Check(a, process.Wait())
		a.equal(process.Stdout.String(), fmt.Sprintln(i))
	}
	a.equal(a.sh(vm, "sort -u servers | wc -l"), "1\n")
}

func testLostHelper(a awsRig) {
	vm := a.launch(false)
	a.equal(a.sh(vm, "kill -TERM $PPID; kill -HUP $PPID; echo survived"), "survived\n")
	a.refuses(125, "helper in the MicroVM has ended", "exec", vm.ID, "--", "sh", "-c", "cd /.sandpit-exec; head -c 100000 helper >cut; chmod +x cut; mv cut helper; kill -9 $PPID")
	a.equal(a.sh(vm, "echo again"), "again\n")

	// What else is written to the terminal, as by wall(1), is not taken for output.
	a.equal(a.sh(vm, "for t in /dev/pts/[0-9]*; do echo a broadcast to all users >$t; done; echo intact"), "intact\n")
}

func testRefusals(a awsRig) {
	closed, _ := a.sandpit(0, "", "run", "--no-shell")
	closed = strings.TrimSpace(closed)
	a.refuses(125, "without the SHELL_INGRESS connector\nLaunch another", "exec", closed, "--", "sh")
	_, err := testkit.Must(a.client.Find(a.ctx, closed))(a.T).Stat(a.ctx, "/")
	a.is(err, client.ErrNoShell)
	a.sandpit(0, "", "terminate", closed)

	vm := a.launch(false)
	a.front.Deny("/shell-auth-token")
	a.refuses(125, "needs permission for lambda:CreateMicrovmShellAuthToken", "exec", vm.ID, "--", "sh")
	a.refuses(1, "needs permission for lambda:CreateMicrovmShellAuthToken", "cp", vm.ID+":/app", "-")
	a.front.Deny("")

	a.refuses(1, "carry files over with `sandpit cp`", "fork", vm.ID)
	a.refuses(1, "put the work in the Dockerfile", "save", vm.ID)
	_, err = vm.Fork(a.ctx, client.Fork{})
	a.is(err, client.ErrUnsupported)
	_, err = vm.Save(a.ctx, "")
	a.is(err, client.ErrUnsupported)
	a.is(vm.Signal(a.ctx, "..", "KILL"), client.ErrNoCommand)

	a.sh(vm, "rm /bin/sh")
	a.refuses(125, "its image has none; add bash", "exec", vm.ID, "--", "/app")
}

func testInterrupt(a awsRig) {
	vm := a.launch(false)
	process := testkit.Must(harness.Start(a.project.Command(a.ctx, "exec", "--aws", vm.ID, "--", "sh", "-c", "sleep 1003 & echo up >&2; wait")))(a.T)
	testkit.Check(a, process.Await(a.ctx, "up", 1))
	if process.Interrupt() == nil {
		a.Error("an interrupted exec succeeded")
	}
	a.awaitNoProcess(vm, ".*sleep 1003")
}

func (a awsRig) describeLatest() *lambdamicrovms.GetMicrovmOutput {
	latest := slices.MaxFunc(testkit.Must(a.client.List(a.ctx, image))(a.T), func(x, y types.MicrovmItem) int { return x.StartedAt.Compare(*y.StartedAt) })
	return testkit.Must(lambdamicrovms.NewFromConfig(a.settings).GetMicrovm(a.ctx, &lambdamicrovms.GetMicrovmInput{MicrovmIdentifier: latest.MicrovmId}))(a.T)
}

func (a awsRig) awaitLatestEnded() {
	testkit.Eventually(a, "the MicroVM has ended", func() bool { return a.describeLatest().State == client.Terminated })
}

func testJob(a awsRig) {
	dir := testkit.WriteTree(a, a.TempDir(), map[string]string{"in": "given"})
	stdout, _ := a.sandpit(3, "typed", "run", "--dir", dir, "--out", "out", "--env", "WORD=set", "--", "sh", "-c", "cat in - >out; echo $WORD $PWD; exit 3")
	a.equal(stdout, "set /sandpit-job\n")
	a.equal(string(testkit.Must(os.ReadFile(dir+"/out"))(a.T)), "giventyped")
	a.awaitLatestEnded()
	if job := a.describeLatest(); job.ExecutionRoleArn != nil || *job.IdlePolicy.MaxIdleDurationSeconds != 120 || *job.IdlePolicy.SuspendedDurationSeconds != 0 {
		a.Errorf("it had the role %v, and the idle policy %+v", job.ExecutionRoleArn, job.IdlePolicy)
	}

	result := testkit.Must(a.client.RunJob(a.ctx, client.Job{Launch: client.Launch{Service: "shop", Sandbox: "box"}, Command: client.Command{Args: shell("exit 4")}}))(a.T)
	if role := a.describeLatest().ExecutionRoleArn; result.ExitCode != 4 || role != nil {
		a.Errorf("%+v, with the role %v", result, role)
	}
	a.refuses(127, `no program "nope"`, "run", "--", "nope")
	a.refuses(125, "`image: debian` under a sandbox", "run", "debian", "--", "true")
	a.refuses(125, "leave out --no-shell", "run", "--no-shell", "--", "true")
	a.refuses(125, "--pull has no effect on AWS", "run", "--pull", "--", "true")
	a.refuses(125, "AWS cannot give a launch", "run", "--no-egress", "--", "true")
}

func testMCP(a awsRig) {
	transport := &sdk.CommandTransport{Command: a.project.Command(a.ctx, "mcp", "--aws"), TerminateDuration: time.Minute}
	agent := testkit.Must(sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(a.ctx, transport, nil))(a.T)
	defer agent.Close()
	var names []string
	for _, tool := range testkit.Must(agent.ListTools(a.ctx, nil))(a.T).Tools {
		names = append(names, tool.Name)
	}
	a.equal(strings.Join(names, " "), "exec list_files read_file reset view_image write_file")
	call := func(tool, arguments string) string {
		return testkit.Must(agent.CallTool(a.ctx, &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)}))(a.T).Content[0].(*sdk.TextContent).Text
	}
	call("write_file", `{"path": "note", "content": "kept"}`)
	testkit.Contains(a, call("exec", `{"command": "cat note; exit 2"}`), `"exit_code":2`, `"stdout":"kept"`)
	if shells := a.front.Counts().Shells; shells != 1 || aws.ToString(a.describeLatest().ExecutionRoleArn) != role {
		a.Errorf("it opened %d shells, or has not the deployed role", shells)
	}
	call("reset", `{}`)
	testkit.Contains(a, call("read_file", `{"path": "note"}`), "no file or directory /work/note")
	testkit.Check(a, agent.Close())
	a.awaitLatestEnded()
}

// An endpoint that only the SDK's settings name may be AWS's, or a sandpit server's.
func testProbe(a awsRig) {
	for endpoint, isAWS := range map[string]bool{a.front.URL: true, a.endpoint: false} {
		settings := a.settings
		settings.BaseEndpoint = &endpoint
		c := testkit.Must(client.New(settings, ""))(a.T)
		vm := testkit.Must(c.Launch(a.ctx, client.Launch{Service: "shop", Sandbox: "box", Shell: true}))(a.T)
		a.equal(a.sh(vm, "test -e /.sandpit-exec && echo true || echo false"), fmt.Sprintln(isAWS))
		testkit.Check(a, errors.Join(c.Close(), vm.Close()))
	}
	a.equal(fmt.Sprint(a.front.Counts().OwnRoutes), "1")
}

// AWS's shortest idle time is a minute, so this takes longer than that.
func testKeepsAwake(a awsRig) {
	launch := func() *client.MicroVM {
		vm := testkit.Must(a.client.Launch(a.ctx, client.Launch{Image: image, Shell: true, Idle: time.Minute}))(a.T)
		a.Cleanup(func() { vm.Close() })
		return vm
	}
	attached, detached, started, watched, parked := launch(), launch(), launch(), launch(), launch()
	silent := shell("until test -e go; do sleep 1; done; echo ended")
	stdout := a.begin(a.ctx, attached, client.Command{Args: silent})
	a.sh(attached, "true")
	for range 3 {
		a.sandpit(0, "", append([]string{"exec", detached.ID, "--detach", "--"}, silent...)...)
	}
	testkit.Must(started.Start(a.ctx, client.Command{Args: silent}))(a.T)
	a.sandpit(0, "", append([]string{"exec", parked.ID, "--detach", "--"}, silent...)...)
	testkit.Must(parked.Start(a.ctx, client.Command{Args: silent}))(a.T)
	a.suspend(parked)
	paused, proceed, jobEnded := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := a.client.RunJob(a.ctx, client.Job{Launch: client.Launch{Image: image}, Lease: time.Minute, Command: client.Command{Args: shell("true")},
			BeforeCommand: func(*client.MicroVM) (func(), error) { close(paused); <-proceed; return nil, nil },
		})
		jobEnded <- err
	}()
	select {
	case <-paused:
	case err := <-jobEnded:
		a.Fatal(err)
	}
	time.Sleep(5 * time.Second) // so that the one which is to go idle has the latest start
	watcher := testkit.Must(watched.Watch(a.ctx, ".", client.WatchOptions{}))(a.T)
	defer watcher.Close()
	testkit.Eventually(a, "each MicroVM has one connection", func() bool { return a.front.OpenShells() == 5 })

	testkit.Check(a, watched.Await(a.ctx, client.Suspended))
	for _, vm := range []*client.MicroVM{attached, detached, started} {
		a.equal(string(testkit.Must(vm.State(a.ctx))(a.T)), "RUNNING")
	}
	close(proceed)
	testkit.Check(a, <-jobEnded)
	a.equal(string(testkit.Must(parked.State(a.ctx))(a.T)), "SUSPENDED")
	for _, vm := range []*client.MicroVM{attached, detached, started, watched, parked} {
		a.sh(vm, "touch go")
	}
	a.equal(string(testkit.Must(io.ReadAll(stdout))(a.T)), "ended\n")
	a.equal(testkit.Must(watcher.Next())(a.T).Path, "go")
	testkit.Eventually(a, "exec's processes end with the commands", func() bool { return !anyProcessHas("AWS_ENDPOINT_URL=" + a.front.URL) })
}
