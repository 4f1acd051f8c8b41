//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
	"github.com/sandpit/sandpit/internal/testkit/probe"
)

// A request can slip in after the suspend hook, but never before run.
var legalHooks = regexp.MustCompile(`^ready run( suspend resume)*( suspend| terminate)?$`)

// TestRandomConcurrentCalls has real guests. The engine's own test tries many more seeds, with fake ones.
func TestRandomConcurrentCalls(t *testing.T) {
	p := newProject(t, allHooks)
	dev := p.dev("--spares", "0")
	for seed := range uint64(3) {
		vm := dev.launchWith(&sdk.RunMicrovmInput{ImageIdentifier: aws.String("local"), IdlePolicy: &types.IdlePolicy{
			MaxIdleDurationSeconds: aws.Int32(60), SuspendedDurationSeconds: aws.Int32(60), AutoResumeEnabled: aws.Bool(seed%2 == 0),
		}})
		storm := func(phase uint64, mayTerminate bool) {
			var callers sync.WaitGroup
			for caller := range uint64(4) {
				random := rand.New(rand.NewPCG(seed, 4*phase+caller))
				callers.Go(func() {
					for range 15 {
						time.Sleep(time.Duration(random.IntN(80)) * time.Millisecond)
						if err := vm.randomCall(random, mayTerminate); err != nil {
							t.Errorf("seed %d: %v", seed, err)
						}
					}
				})
			}
			callers.Wait()
		}
		storm(0, false)
		vm.resume()
		vm.await(types.MicrovmStateRunning)
		if hooks := strings.Join(vm.State().HookNames(), " "); !legalHooks.MatchString(hooks) {
			t.Errorf("seed %d: the app got %s", seed, hooks)
		}
		storm(1, true)
		vm.terminate()
		if reason := vm.endReason(); reason != "Success." {
			t.Errorf("seed %d: it ended with %q", seed, reason)
		}
	}

	snapshots, _ := filepath.Glob(filepath.Join(p.Home, "sessions", "*", "suspended", "*"))
	if guests := p.guests(); len(guests) > 0 || len(snapshots) > 0 {
		t.Errorf("left behind: %v %v", guests, snapshots)
	}
	descriptors := testkit.Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", dev.Cmd.Process.Pid)))(t)
	if len(descriptors) > 60 && !fleet.StandsIn() { // whose process is only the balancer
		t.Errorf("dev has %d descriptors open", len(descriptors))
	}
}

// randomCall returns an error for any outcome that AWS could not give.
func (vm *microVM) randomCall(random *rand.Rand, mayTerminate bool) (err error) {
	api, ctx := vm.server.api, vm.server.ctx
	switch choice := random.IntN(20); {
	case choice == 0 && mayTerminate:
		_, err = api.TerminateMicrovm(ctx, &sdk.TerminateMicrovmInput{MicrovmIdentifier: vm.id})
	case choice < 4:
		_, err = api.SuspendMicrovm(ctx, &sdk.SuspendMicrovmInput{MicrovmIdentifier: vm.id})
	case choice < 10:
		_, err = api.ResumeMicrovm(ctx, &sdk.ResumeMicrovmInput{MicrovmIdentifier: vm.id})
	default:
		return vm.randomTraffic()
	}
	if mayTerminate && errorCode(err) == invalid {
		return nil
	}
	return err
}

func (vm *microVM) randomTraffic() error {
	request, err := http.NewRequestWithContext(vm.server.ctx, http.MethodGet, vm.URL+"/state", nil)
	testkit.Check(vm.T, err)
	request.Header = vm.Header.Clone()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return vm.server.ctx.Err() // a suspend may cut a reply off, but it must not hang
	}
	defer response.Body.Close()
	var state probe.State
	switch {
	case response.StatusCode == http.StatusBadGateway:
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("the endpoint answered %s", response.Status)
	case json.NewDecoder(response.Body).Decode(&state) == nil && !legalHooks.MatchString(strings.Join(state.HookNames(), " ")):
		return fmt.Errorf("a request came after the hooks %v", state.HookNames())
	}
	return nil
}
