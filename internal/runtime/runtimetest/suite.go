//go:build linux

package runtimetest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandpit/sandpit/internal/egress"
	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/runtime"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/util/relay"
)

type testCase func(*testing.T, runtime.Runtime, runtime.Spec)

// Run checks a runtime against the contract, with the cases for the interfaces that it has.
func Run(t *testing.T, subject Subject) {
	_, hasSnapshots := subject.New(t, egress.Policy{}).(runtime.Restorer)
	spec := ProbeSpec(t, subject.Disk, nil)
	cases := map[string]testCase{
		"AppRunsAsTheImageSays":        testAppSettings,
		"CapabilitiesAreDockersOrAll":  subject.testCapabilities,
		"UnstartableAppIsExplained":    testUnstartableApp,
		"ShellHasATerminal":            subject.testShell,
		"CommandsOutliveConnections":   subject.testCommands,
		"FilesMoveBothWays":            testFiles,
		"DialReachesLoopback":          testDial,
		"DialHasHalfCloseAndDeadlines": testConnection,
		"SlowReaderGetsEveryByte":      testSlowReader,
		"OutputKeepsOrderAndStream":    testOutput,
		"ExitFollowsLastReplyAndWords": testExit,
		"InitCanOutliveTheApp":         testOutlivingTheApp,
		"RootCannotEndTheInit":         subject.testEndingTheInit,
	}
	if hasSnapshots {
		maps.Copy(cases, snapshotCases)
		// Only a gateway of ours can cut a restored guest's connections, so every Restorer has one.
		t.Run("RestoreCutsOnlyOutwardConnections", func(t *testing.T) { testConnectionsAreCut(t, subject.New, spec) })
		t.Run("NetworkReachesOnlyWhatIsAllowed", func(t *testing.T) { testNetwork(t, subject.New, spec) })
	} else {
		cases["PauseKeepsMemoryAndCutsConnections"] = testPause
	}
	if subject.GuestDir != nil {
		maps.Copy(cases, subject.faultCases())
	}
	for name, test := range cases {
		t.Run(name, func(t *testing.T) { test(t, subject.New(t, egress.Policy{}), spec) })
	}
}

func testAppSettings(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	spec.App.User, spec.App.WorkingDir, spec.App.Env = "worker", "/srv/new", []string{"A=image", "B=kept", "A=over ridden"}
	g := Start(t, rt, spec)

	state := g.State()
	if state.UID != 1234 || state.WorkingDir != "/srv/new" || state.PID == 1 {
		t.Errorf("uid %d, directory %s, pid %d", state.UID, state.WorkingDir, state.PID)
	}
	delete(state.Env, "AWS_EC2_METADATA_SERVICE_ENDPOINT") // set where there is no gateway
	if env := state.Env; len(env) != 4 || env["A"] != "over ridden" || env["B"] != "kept" || env["HOME"] != "/home/worker" || env["PATH"] == "" {
		t.Errorf("environment: %v", env)
	}
	g.Must(http.MethodPut, "/file?path=/tmp/anyones", "x")
	g.Must(http.MethodPut, "/file?path=/dev/shm/anyones", "x")
	g.Must(http.MethodPut, "/file?path=/dev/stdout", "opened again\n")
	g.AwaitLine(runtime.Stdout, "opened again")
	if response, _ := g.Do(http.MethodPut, "/file?path=/etc/passwd", ""); response.StatusCode == http.StatusOK {
		t.Error("a normal user overwrote root's file")
	}
	if mounts := g.Must(http.MethodGet, "/file?path=/etc/mtab", ""); strings.Contains(mounts, " /tmp ") {
		t.Errorf("/tmp is not on the disk:\n%s", mounts)
	}
	if name := g.Must(http.MethodGet, "/file?path=/proc/sys/kernel/hostname", ""); name != "localhost\n" {
		t.Errorf("the host name is %q", name)
	}
}

func (s Subject) testCapabilities(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	const usual, everything = 0xa80425fb, 0x1ffffffffff
	for _, all := range []bool{false, true} {
		spec.App.AllCapabilities = all
		g := Start(t, rt, spec)
		_, field, _ := strings.Cut(g.Must(http.MethodGet, "/file?path=/proc/self/status", ""), "CapEff:")
		var mask uint64
		_, err := fmt.Sscanf(field, "%x", &mask)
		testkit.Check(t, err)
		if all && mask|s.Withheld != everything || !all && mask != usual {
			t.Errorf("with all=%v the capabilities are %x", all, mask)
		}
		limits := g.Must(http.MethodGet, "/open-files", "")
		if (limits == "1024") == all {
			t.Errorf("with all=%v the app may open at most %s files", all, limits)
		}
		if all {
			continue
		}
		if response, _ := g.Do(http.MethodPut, "/file?path=/proc/1/task/1/fd/1", "x7\n"); response.StatusCode == http.StatusOK {
			t.Error("the app wrote to the init's output")
		}
	}
}

func testUnstartableApp(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	for want, app := range map[string]guest.App{
		`no program "absent"`: {Args: []string{"absent"}},
		"shell form":          {Args: []string{"/bin/sh", "-c", "probe"}},
		"chmod":               {Args: []string{"/data/seed"}},
		"USER stranger":       {Args: []string{"probe"}, User: "stranger"},
	} {
		spec.App = app
		g, err := rt.Start(t.Context(), spec)
		if err == nil {
			g.Stop()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", app.Args, err, want)
		}
	}
}

func testDial(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	spec.App.Env = []string{"BIND=127.0.0.1"}
	g := Start(t, rt, spec)
	if peer := g.State().Peer; peer != "127.0.0.1" {
		t.Errorf("the app's peer is %s", peer)
	}
	for _, port := range []uint16{8081, guest.Port, guest.MetadataPort} {
		if _, err := g.Dial(t.Context(), port); !errors.Is(err, runtime.ErrRefused) {
			t.Errorf("port %d: got %v, want a refusal", port, err)
		}
	}
}

func testConnection(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	conn, err := Start(t, rt, spec).Dial(t.Context(), 8080)
	testkit.Check(t, err)
	defer conn.Close()
	testkit.Check(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err = conn.Read(make([]byte, 1))
	if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
		t.Errorf("past its deadline, a read gave %v", err)
	}
	testkit.Check(t, conn.SetReadDeadline(time.Time{}))

	// The app would keep this connection open, but for seeing its end.
	_, err = io.WriteString(conn, "GET /file?path=/data/seed HTTP/1.1\r\nHost: guest\r\n\r\n")
	testkit.Check(t, errors.Join(err, conn.(relay.Conn).CloseWrite()))
	if reply, err := io.ReadAll(conn); err != nil || !strings.HasSuffix(string(reply), "from the image") {
		t.Errorf("after a half-close, got %q and %v", reply, err)
	}
}

func testSlowReader(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	g := Start(t, rt, spec)
	body := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	if got, want := g.Must(http.MethodPost, "/echo?delay=300ms", string(body)), fmt.Sprintf("%x", sha256.Sum256(body)); got != want {
		t.Errorf("the app read a body with hash %s, want %s", got, want)
	}
	if got := len(g.Must(http.MethodGet, fmt.Sprint("/bytes?n=", len(body)), "")); got != len(body) {
		t.Errorf("downloaded %d bytes of %d", got, len(body))
	}
}

func testOutput(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	const count = 12000 // with the padding, more than the output file may hold at once
	padding := strings.Repeat("p", 1000)
	g := Start(t, rt, spec)
	g.Must(http.MethodPost, "/print?n=1&stderr&text=complaint", "")
	g.AwaitLine(runtime.Stderr, "complaint")
	g.Must(http.MethodPost, fmt.Sprintf("/print?n=%d&text=%%25d-%s", count, padding), "")
	g.Must(http.MethodPut, "/file?path=/dev/stdout", strings.Repeat("€", guest.MaxLineBytes/2))
	g.Stop()

	lines := g.Lines()[2:]
	if len(lines) != count+2 {
		t.Fatalf("got %d lines, want %d", len(lines), count+2)
	}
	for i, line := range lines[:count] {
		if want := (runtime.Line{Stream: runtime.Stdout, Text: fmt.Sprint(i+1, "-", padding)}); line != want {
			t.Fatalf("line %d is %.30q", i+1, line)
		}
	}
	first, second := lines[count].Text, lines[count+1].Text
	if strings.Count(first, "€")+strings.Count(second, "€") != guest.MaxLineBytes/2 || len(first) > guest.MaxLineBytes {
		t.Errorf("the long, unfinished line became %d and %d bytes, or lost a character", len(first), len(second))
	}
}

func testExit(t *testing.T, rt runtime.Runtime, spec runtime.Spec) {
	g := Start(t, rt, spec)
	if reply := g.Must(http.MethodPost, "/exit?code=42", ""); reply != "goodbye" {
		t.Errorf("the last reply was %q", reply)
	}
	<-g.Done()
	if exit := g.Exit(); exit != (runtime.Exit{Code: 42}) {
		t.Errorf("got %+v, want code 42", exit)
	}

	spec.App.Env = []string{"CRASH=last words"}
	crashing, err := rt.Start(t.Context(), spec)
	testkit.Check(t, err)
	g = Activate(t, crashing)
	<-g.Done()
	if exit := g.Exit(); exit != (runtime.Exit{Code: 3}) {
		t.Errorf("got %+v, want code 3", exit)
	}
	g.AwaitLine(runtime.Stderr, "last words")
}
