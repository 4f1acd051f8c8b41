//go:build linux

package fleet

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandpit/sandpit/internal/testkit/harness"
)

// Variable makes the end-to-end suites run against a fleet. With "quick" they run only the tests that `make test` has time for.
const Variable = "SANDPIT_TEST_FLEET"

// Suite names the tests of a package that start `sandpit serve`. A subtest's name is as `go test -v` prints it.
type Suite struct {
	Quick, Slow []string
	// LeftOut says why each of these cannot run against a fleet.
	LeftOut map[string]string
}

// StandsIn reports whether a fleet takes the place of `sandpit serve`.
func StandsIn() bool { return os.Getenv(Variable) != "" }

// StandIn is for TestMain, and does nothing unless [Variable] is set. Then it runs only the suite's tests, unless -run
// names others. Each `sandpit serve` becomes two gateways behind a balancer and two workers, and `sandpit keys` uses their database.
func StandIn(suite Suite) {
	if !StandsIn() {
		return
	}
	leftOut, chosen := slices.Collect(maps.Keys(suite.LeftOut)), suite.Quick
	if os.Getenv(Variable) != "quick" {
		chosen = slices.Concat(chosen, suite.Slow)
	}
	if err := checkExist(slices.Concat(suite.Quick, suite.Slow, leftOut)); err != nil {
		log.Fatal(err)
	}
	for name, tests := range map[string][]string{"test.run": chosen, "test.skip": leftOut} {
		if err := flag.Set(name, patternOf(tests)); err != nil {
			log.Fatal(err)
		}
	}
	harness.Redirect = redirect
}

// checkExist keeps a test that has been renamed from dropping out unnoticed.
func checkExist(tests []string) error {
	var source []byte
	paths, _ := filepath.Glob("*_test.go") // the pattern is valid
	for _, path := range paths {
		text, _ := os.ReadFile(path) // its tests are then missing
		source = append(source, text...)
	}
	for _, test := range tests {
		if name, _, _ := strings.Cut(test, "/"); !bytes.Contains(source, []byte("\nfunc "+name+"(")) {
			return fmt.Errorf("the package's fleet.Suite names %s, but there is no such test", name)
		}
	}
	return nil
}

func patternOf(tests []string) string {
	patterns := []string{"^$"} // or an empty list would match all
	for _, test := range tests {
		patterns = append(patterns, "^"+strings.ReplaceAll(regexp.QuoteMeta(test), "/", "$/^")+"$")
	}
	return strings.Join(patterns, "|")
}

// standIns has the fleet of each state directory.
var standIns = struct {
	sync.Mutex
	byHome map[string]*Fleet
}{byHome: map[string]*Fleet{}}

func fleetOf(project harness.Project) (*Fleet, error) {
	standIns.Lock()
	defer standIns.Unlock()
	for home, f := range standIns.byHome {
		if _, err := os.Stat(filepath.Dir(home)); err != nil { // its test has ended
			delete(standIns.byHome, home)
			if err := f.Close(); err != nil {
				return nil, err
			}
		}
	}
	if f := standIns.byHome[project.Home]; f != nil {
		return f, nil
	}
	f, err := Open(Options{Programs: project.Programs})
	if err != nil {
		return nil, err
	}
	standIns.byHome[project.Home] = f
	for _, m := range []*Member{f.NewGateway(), f.NewGateway(), f.NewWorker(), f.NewWorker()} {
		m.Home = filepath.Join(project.Home, m.Name) // where tests look for guests
		f.janitor.add(m.Home)
	}
	return f, nil
}

func redirect(project harness.Project, cmd *exec.Cmd) {
	command := "keys" // a test takes the environment of a bare command for a script, which may make keys
	if len(cmd.Args) > 1 {
		command = cmd.Args[1]
	}
	if command != "serve" && command != "keys" {
		return
	}
	f, err := fleetOf(project)
	if err != nil {
		cmd.Err = err
		return
	}
	if command == "keys" {
		cmd.Env = append(cmd.Env, databaseVariable+"="+f.Database.URL)
		return
	}
	encoded, _ := json.Marshal(f.planFor(cmd.Args[2:])) // plain data cannot fail
	cmd.Path, cmd.Env = "/proc/self/exe", append(cmd.Env, planVariable+"="+string(encoded))
}

// planFor deals out serve's flags. Those that it does not know are the gateways'.
func (f *Fleet) planFor(flags []string) plan {
	p, dealt := plan{Listen: "127.0.0.1:9100"}, map[string][]string{}
	for len(flags) > 0 {
		n := 1
		if len(flags) > 1 && !strings.HasPrefix(flags[1], "--") {
			n = 2
		}
		switch flags[0] {
		case "--listen":
			p.Listen = flags[1]
		case "--terminate-on-stop":
			p.TerminateOnStop = true
		case "--accept-no-limits", "--accept-emulation":
		case "--spares", "--registry-mirror", "--allow-host", "--runtime", "--memory-reserve", "--no-shared-memory":
			dealt[workerCommand] = append(dealt[workerCommand], flags[:n]...)
		case "--log-format", "--permit-egress":
			dealt[workerCommand] = append(dealt[workerCommand], flags[:n]...)
			fallthrough
		default:
			dealt[gatewayCommand] = append(dealt[gatewayCommand], flags[:n]...)
		}
		flags = flags[n:]
	}
	for _, m := range f.Members() {
		args, env := m.commandLine()
		next := planned{
			Home: m.Home, Listen: m.Listen, Env: append(env, "SANDPIT_HOME="+m.Home),
			Args: slices.Concat([]string{filepath.Join(m.Programs, "sandpit")}, args, dealt[m.command]),
		}
		if m.command == gatewayCommand {
			p.Gateways = append(p.Gateways, next)
		} else {
			p.Workers = append(p.Workers, next)
		}
	}
	return p
}
