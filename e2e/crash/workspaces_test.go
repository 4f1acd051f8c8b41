//go:build linux

package crash

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
)

const withKeys = "--no-auth=false"

// newTenant restarts the server with keys, and returns a client with a confined one.
func (s *site) newTenant(flags ...string) *client.Client {
	var key aws.Credentials
	printed := testkit.Must(s.Command(s.ctx, append([]string{"keys", "create", "acme", "--confined", "--json"}, flags...)...).Output())(s.t)
	testkit.Check(s.t, json.Unmarshal(printed, &key))
	s.crash()
	s.start(withKeys)
	return testkit.Must(client.New(aws.Config{
		Region: "us-east-1", Credentials: credentials.StaticCredentialsProvider{Value: key}, HTTPClient: newClient(),
		Retryer: func() aws.Retryer { return aws.NopRetryer{} },
	}, "http://"+address))(s.t)
}

// promise is what the calls for one name have been told.
type promise struct {
	id       string
	deadline time.Time
}

// churn launches, extends and terminates the MicroVM of one name until a call gets no answer.
// It returns the last promise that no later call can have changed.
func churn(ctx context.Context, tenant *client.Client, launch client.Launch) (p promise) {
	for {
		vm, _, err := tenant.FindOrLaunch(ctx, launch)
		if errors.Is(err, client.ErrQuota) {
			time.Sleep(10 * time.Millisecond)
			continue
		}
		if err != nil {
			return p
		}
		p.id = vm.ID
		for hours := range 3 { // each is later than the one before
			extended, err := vm.Extend(ctx, time.Duration(2+hours)*time.Hour)
			if err != nil {
				return p
			}
			p.deadline = extended.Deadline
			time.Sleep(50 * time.Millisecond)
		}
		p = promise{}
		if vm.Terminate(ctx) != nil {
			return p
		}
	}
}

func TestNamesDeadlinesAndQuotasHoldThroughCrashes(t *testing.T) {
	const quota, names = 3, 5
	seed, rounds := setting("SANDPIT_SOAK_SEED", 1), int(setting("SANDPIT_SOAK_ROUNDS", 4))
	random, s := rand.New(rand.NewPCG(seed, 0)), newSite(t)
	s.start()
	image := s.createImage("probe")
	tenant := s.newTenant("--max-microvms", fmt.Sprint(quota))
	launchOf := func(i int) client.Launch {
		return client.Launch{Image: image, Name: fmt.Sprint("name", i), Labels: map[string]string{"number": fmt.Sprint(i)}, MaxDuration: time.Hour}
	}

	for round := range rounds {
		var callers sync.WaitGroup
		promises := make([]promise, names)
		for i := range promises {
			callers.Go(func() { promises[i] = churn(s.ctx, tenant, launchOf(i)) })
		}
		time.Sleep(time.Duration(200+random.IntN(800)) * time.Millisecond)
		s.crash()
		callers.Wait()
		s.start(withKeys)

		live := slices.DeleteFunc(testkit.Must(tenant.Search(s.ctx, client.Search{}))(t), func(vm client.Description) bool { return vm.State == "TERMINATING" })
		holders := map[string]client.Description{}
		for _, vm := range live {
			holders[vm.Name] = vm
		}
		if len(live) > quota || len(holders) != len(live) {
			t.Fatalf("seed %d, round %d: the key has %+v", seed, round, live)
		}
		for i, p := range promises {
			labelled := testkit.Must(tenant.Search(s.ctx, client.Search{Labels: launchOf(i).Labels}))(t)
			vm := holders[launchOf(i).Name]
			if p.id != "" && (vm.ID != p.id || vm.Deadline.Before(p.deadline) || labelled[0].ID != p.id) {
				t.Fatalf("seed %d, round %d: %+v was promised, and there is %+v", seed, round, p, vm)
			}
		}

		// The quota is neither forgotten nor used up by calls that were cut short.
		for i := range quota - len(live) {
			live = append(live, client.Description{ID: testkit.Must(tenant.Launch(s.ctx, launchOf(names+i)))(t).ID})
		}
		if _, err := tenant.Launch(s.ctx, client.Launch{Image: image}); !errors.Is(err, client.ErrQuota) {
			t.Fatalf("seed %d, round %d: a launch beyond the quota gave %v", seed, round, err)
		}
		for _, vm := range live {
			testkit.Check(t, testkit.Must(tenant.Find(s.ctx, vm.ID))(t).Close())
		}
	}
}

func TestAWorkspaceOutlastsADeadlineThatPassesWithNoServer(t *testing.T) {
	const secret = "made-up-value"
	s := newSite(t)
	s.start()
	launch := client.Launch{Image: s.createImage("probe"), Name: "work", Env: []string{"TOKEN=" + secret}}
	tenant := s.newTenant()
	workspace := testkit.Must(tenant.Launch(s.ctx, launch))(t)
	job := testkit.Must(tenant.Launch(s.ctx, client.Launch{Image: launch.Image}))(t)
	testkit.App{T: t, Client: workspace.HTTPClient()}.Must(http.MethodPut, "/file?path=/note", "kept")
	var last client.Description
	for _, vm := range []*client.MicroVM{workspace, job} {
		last = testkit.Must(vm.Extend(s.ctx, time.Second))(t)
	}
	s.crash()
	for _, file := range s.glob("serve/*/records.db*") {
		if strings.Contains(string(testkit.Must(os.ReadFile(file))(t)), secret) {
			t.Errorf("%s holds the variable", file)
		}
	}
	time.Sleep(time.Until(last.Deadline))

	// Without its key, the variable would be lost.
	key := s.glob("serve/*/secrets.key")[0]
	testkit.Check(t, os.Rename(key, key+".away"))
	if s.tryStart(withKeys) == nil {
		t.Fatal("it started without secrets.key")
	}
	testkit.Contains(t, s.server.Stderr.String(), "the variables and egress rules of MicroVMs")
	testkit.Check(t, os.Rename(key+".away", key))

	s.start(withKeys)
	testkit.Check(t, errors.Join(workspace.Await(s.ctx, suspended), job.Await(s.ctx, terminated)))
	s.reboot()
	s.start(withKeys)
	found, launched, err := tenant.FindOrLaunch(s.ctx, launch)
	testkit.Check(t, err)
	// A fork's run hook shows the variables that the server has read back.
	app := testkit.App{T: t, Client: testkit.Must(found.Fork(s.ctx, client.Fork{}))(t)[0].HTTPClient()}
	hooks := app.State().Hooks
	if note := app.Must(http.MethodGet, "/file?path=/note", ""); launched || found.ID != workspace.ID || note != "kept" {
		t.Errorf("%s became %s, launched %t, with the file %q", workspace.ID, found.ID, launched, note)
	}
	testkit.Contains(t, hooks[len(hooks)-1].Body, `"environment":{"TOKEN":"`+secret+`"}`)
}
