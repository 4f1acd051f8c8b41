//go:build linux

package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/e2e/fleet/history"
	"github.com/sandpit/sandpit/e2e/fleet/ledger"
	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
)

// gateway has clients that repeat nothing, so that a test sees every failure.
type gateway struct {
	*fleet.Member
	site     *site
	database *relay
	api      *sdk.Client
	own      caller.Caller
	client   *client.Client
}

var once = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (s *site) addGateway(flags ...string) *gateway {
	s.t.Helper()
	g := &gateway{Member: s.NewGateway(flags...), site: s}
	database := testkit.Must(url.Parse(g.DatabaseURL))(s.t)
	g.database = newRelay(s.t, database.Host)
	database.Host = g.database.address
	g.DatabaseURL, g.BucketEndpoint = database.String(), "http://"+s.bucket.address

	settings := aws.Config{Region: region, Credentials: credentials.StaticCredentialsProvider{Value: s.key}, HTTPClient: once, RetryMaxAttempts: 1}
	g.api = sdk.NewFromConfig(settings, func(o *sdk.Options) { o.BaseEndpoint = new(g.URL()) })
	g.own = caller.Caller{URL: g.URL(), Region: region, Credentials: settings.Credentials, HTTP: once}
	g.client = testkit.Must(client.New(settings, g.URL()))(s.t)
	s.gateways = append(s.gateways, g)
	s.start(g.Member)
	return g
}

// microVM can be reached through any gateway.
type microVM struct {
	ID, Endpoint string
	token        http.Header
	// notes are those of the writes that mustWrite has made.
	notes []string
}

func post[Reply any](ctx context.Context, g *gateway, path string, input any) (reply Reply, _ error) {
	payload, err := caller.JSON(input)
	if err == nil {
		err = g.own.Call(ctx, http.MethodPost, path, payload, &reply)
	}
	return reply, err
}

func (g *gateway) launch(ctx context.Context, launch wire.Launch) (*microVM, error) {
	launch.Image = image
	launched, err := post[wire.Launched](ctx, g, "/microvms", launch)
	return &microVM{ID: launched.ID, Endpoint: launched.Endpoint}, err
}

func (g *gateway) fork(ctx context.Context, vm *microVM, fork wire.Fork) (*microVM, error) {
	forks, err := post[wire.Forks](ctx, g, "/microvms/"+vm.ID+"/forks", fork)
	if err != nil {
		return &microVM{}, err
	}
	return &microVM{ID: forks.MicroVMs[0].ID, Endpoint: forks.MicroVMs[0].Endpoint}, nil
}

func (g *gateway) read(ctx context.Context, vm *microVM) (found wire.MicroVM, _ error) {
	err := g.own.Call(ctx, http.MethodGet, "/microvms/"+vm.ID, caller.Payload{}, &found)
	return found, err
}

func (g *gateway) extend(ctx context.Context, vm *microVM, seconds int32) (wire.MicroVM, error) {
	return post[wire.MicroVM](ctx, g, "/microvms/"+vm.ID+"/deadline", wire.Deadline{Seconds: seconds})
}

// ask suspends, resumes or terminates, and does not wait.
func (g *gateway) ask(ctx context.Context, op history.Op, vm *microVM) (err error) {
	switch op {
	case history.Suspend:
		_, err = g.api.SuspendMicrovm(ctx, &sdk.SuspendMicrovmInput{MicrovmIdentifier: &vm.ID})
	case history.Resume:
		_, err = g.api.ResumeMicrovm(ctx, &sdk.ResumeMicrovmInput{MicrovmIdentifier: &vm.ID})
	default:
		_, err = g.api.TerminateMicrovm(ctx, &sdk.TerminateMicrovmInput{MicrovmIdentifier: &vm.ID})
	}
	return err
}

// invoke makes the MicroVM's token the first time.
func (g *gateway) invoke(ctx context.Context, vm *microVM, path, body string) ([]byte, error) {
	if vm.token == nil {
		issued, err := g.api.CreateMicrovmAuthToken(ctx, &sdk.CreateMicrovmAuthTokenInput{
			MicrovmIdentifier: &vm.ID, ExpirationInMinutes: aws.Int32(60), AllowedPorts: []types.PortSpecification{&types.PortSpecificationMemberAllPorts{}},
		})
		if err != nil {
			return nil, err
		}
		vm.token = http.Header{}
		for name, value := range issued.AuthToken {
			vm.token.Set(name, value)
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, g.URL()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Host = vm.Endpoint
	maps.Copy(request.Header, vm.token)
	response, err := once.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s", response.Status, response.Header.Get(client.ErrorHeader), reply)
	}
	return reply, err
}

func (g *gateway) write(ctx context.Context, vm *microVM, note string) (chain ledger.Chain, _ error) {
	reply, err := g.invoke(ctx, vm, "/write", note)
	if err := cmp.Or(err, json.Unmarshal(reply, &chain)); err != nil {
		return nil, err
	}
	g.site.witness.hear(chain)
	return chain, nil
}

// The rest end the test if they fail.

// mustWrite wants to find every earlier write.
func (g *gateway) mustWrite(vm *microVM) ledger.Chain {
	t := g.site.t
	t.Helper()
	vm.notes = append(vm.notes, rand.Text())
	chain, err := g.write(g.site.soon(), vm, vm.notes[len(vm.notes)-1])
	if err != nil || !slices.Equal(chain.Notes(ledger.Write), vm.notes) || chain[len(chain)-1].ID != vm.ID {
		t.Fatalf("%s through %s: %v\nIt has %+v\nand should have the writes %v", vm.ID, g.Name, err, chain, vm.notes)
	}
	return chain
}

// run returns a MicroVM that has had one write. It waits for a fleet that is recovering.
func (g *gateway) run(launch wire.Launch) (vm *microVM) {
	g.site.t.Helper()
	launch.ClientToken = rand.Text()
	g.site.eventually("a launch is taken", func(ctx context.Context) (err error) {
		vm, err = g.launch(ctx, launch)
		return err
	})
	g.await(vm, history.Running)
	g.mustWrite(vm)
	return vm
}

// change asks, and waits for the state that follows.
func (g *gateway) change(op history.Op, vm *microVM) {
	g.site.t.Helper()
	g.site.eventually("a "+string(op)+" is taken", func(ctx context.Context) error { return g.ask(ctx, op, vm) })
	g.await(vm, map[history.Op]string{history.Suspend: history.Suspended, history.Resume: history.Running, history.Terminate: history.Terminated}[op])
}

func (g *gateway) await(vm *microVM, state string) (found wire.MicroVM) {
	g.site.t.Helper()
	g.site.eventually(vm.ID+" is "+state, func(ctx context.Context) (err error) {
		if found, err = g.read(ctx, vm); err == nil && found.State != state {
			err = fmt.Errorf("it is %s (%s)", found.State, found.Reason)
		}
		if found.State == history.Terminated && err != nil {
			g.site.t.Fatalf("%s should be %s, but %v", vm.ID, state, err)
		}
		return err
	})
	return found
}

var everything = client.Search{All: true}

func (g *gateway) list() []client.Description {
	g.site.t.Helper()
	return testkit.Must(g.client.Search(g.site.soon(), everything))(g.site.t)
}
