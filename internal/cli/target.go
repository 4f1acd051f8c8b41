package cli

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/spf13/cobra"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/aws/imagelogs"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy/selfhosted"
	"github.com/sandpit/sandpit/internal/deploy/template"
	"github.com/sandpit/sandpit/internal/dev"
	"github.com/sandpit/sandpit/internal/state"
)

type targetFlags struct {
	local, aws bool
	endpoint   string
	// awsOnly takes even an endpoint that the SDK's settings name for AWS.
	awsOnly bool
}

// forCommands has --aws mean the MicroVM's shell, whatever stands in for AWS.
func (f targetFlags) forCommands() targetFlags {
	f.awsOnly = f.aws
	return f
}

func (f *targetFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.local, "local", false, "act on this machine (the default while this service's dev is running)")
	flags.BoolVar(&f.aws, "aws", false, "act on AWS (the default otherwise)")
	registerEndpoint(cmd, &f.endpoint)
	cmd.MarkFlagsMutuallyExclusive("local", "aws", "endpoint")
}

// subject is what a command is about. Both parts may be nil.
type subject struct {
	service *config.Service
	sandbox *config.Sandbox
}

// findSubject reads the configuration for a command that needs only names. With
// no sandbox named, there need not be a configuration.
func (a *app) findSubject(sandboxName string) (found subject, err error) {
	if sandboxName == "" && a.config.File == "" {
		if files, _ := filepath.Glob("serverless.*"); len(files) == 0 {
			return found, nil
		}
	}
	return a.loadSubject(sandboxName, "") // no sandbox's variables matter
}

// loadSubject loads the configuration. It looks up AWS variables only for the sandbox that resolved names.
func (a *app) loadSubject(sandboxName, resolved string) (found subject, err error) {
	options := a.config
	options.Local, options.SkipArtifactCheck = true, true
	options.Only = []string{resolved}
	if found.service, err = config.Load(options); err == nil && sandboxName != "" {
		found.sandbox, err = found.service.Sandbox(sandboxName)
	}
	return found, err
}

// needSandbox is findSubject for a command that requires a sandbox. A service's only sandbox need not be named.
func (a *app) needSandbox(name string) (subject, error) {
	found, err := a.findSubject(name)
	if err != nil || name != "" {
		return found, err
	}
	if found.service == nil {
		return found, errors.New("--sandbox is required, and a serverless.yml that has it")
	}
	if len(found.service.Sandboxes) == 1 {
		found.sandbox = &found.service.Sandboxes[0]
		return found, nil
	}
	var names []string
	for _, sandbox := range found.service.Sandboxes {
		names = append(names, sandbox.Name)
	}
	return found, fmt.Errorf("--sandbox is required; this service has: %s", strings.Join(names, ", "))
}

// sandboxOrImage requires a sandbox unless an image is named.
func (a *app) sandboxOrImage(sandbox, image string) (subject, error) {
	if image != "" {
		return a.findSubject(sandbox)
	}
	return a.needSandbox(sandbox)
}

// devs returns the URLs of the running `dev` processes that serve the subject.
func (s subject) devs() ([]string, error) {
	home, err := state.Open()
	var endpoints []string
	for _, d := range home.Devs() {
		switch {
		case s.sandbox != nil && !slices.Contains(d.SandboxIDs, dev.SandboxID(s.service, s.sandbox)):
		case s.service != nil && (d.ConfigFile != s.service.File || d.Stage != s.service.Stage):
		default:
			endpoints = append(endpoints, d.Endpoint)
		}
	}
	return endpoints, err
}

// errNoDev is --local with nothing running.
var errNoDev = errors.New("no `sandpit dev` is serving this here\nStart one in another terminal, with the same --stage")

type target struct {
	subject
	// clients are several if the service's sandboxes are spread over several `dev` processes.
	clients []*client.Client
	region  string
	// settings is nil unless the target is AWS.
	settings *aws.Config
	// server is nil without --endpoint.
	server *selfhosted.Server
	// implied says that AWS was chosen only because no `dev` is running.
	implied bool
	// logsInFile returns the sandbox's setting. It is nil unless the target is AWS.
	logsInFile func() config.Logs
}

func (t *target) close() {
	for _, c := range t.clients {
		c.Close()
	}
}

func localTarget(about subject, endpoints ...string) (*target, error) {
	t := &target{subject: about, region: "us-east-1"}
	if about.service != nil {
		t.region = about.service.Region
	}
	for _, endpoint := range endpoints {
		local, err := client.NewLocal(endpoint)
		if err != nil {
			return nil, err
		}
		t.clients = append(t.clients, local)
	}
	return t, nil
}

// locate picks a server, a running dev or AWS. It prints its choice, unless a flag made it.
func (a *app) locate(ctx context.Context, flags targetFlags, about subject) (*target, error) {
	if flags.endpoint != "" {
		return a.serverTarget(ctx, about, flags.endpoint)
	}
	if !flags.aws {
		switch endpoints, err := about.devs(); {
		case err != nil:
			return nil, err
		case len(endpoints) > 0:
			if isTerminal(a.Err) { // a script may be collecting a command's own stderr
				a.note("Using sandpit dev at %s", strings.Join(endpoints, " and "))
			}
			return localTarget(about, endpoints...)
		case flags.local:
			return nil, errNoDev
		}
	}

	settings, err := a.awsSettings(ctx, about.service)
	if err != nil {
		return nil, err
	}
	t := &target{subject: about, region: settings.Region, settings: &settings, implied: !flags.aws}
	if t.implied {
		a.noteImpliedAWS(t.region)
	}
	t.logsInFile = func() config.Logs {
		logs, err := a.resolvedLogs(about)
		if err != nil {
			a.note("Warning: the output goes to %s, which may be the wrong group, since neither the image nor all of the sandbox's variables could be read\n"+
				"Allow lambda:GetMicrovmImage and lambda:GetMicrovmImageVersion", logs.LogGroup)
		}
		return logs
	}
	onAWS, err := client.New(settings, "")
	if flags.awsOnly {
		onAWS, err = client.NewAWS(settings)
	}
	t.clients = []*client.Client{onAWS}
	return t, err
}

func (a *app) noteImpliedAWS(region string) {
	a.note("Using AWS in %s, since no `sandpit dev` is serving this here", region)
}

// awsSettings takes the region and profile from the service, if there is one, or else from the flags.
func (a *app) awsSettings(ctx context.Context, service *config.Service) (aws.Config, error) {
	if service == nil {
		return account.Load(ctx, a.config.Region, a.config.Profile, nil)
	}
	return account.Load(ctx, service.Region, service.Profile, service.Dotenv)
}

// resolvedLogs loads the configuration again with the sandbox's AWS variables, since the group's name may come from one.
// With an error it returns what is known without them.
func (a *app) resolvedLogs(about subject) (config.Logs, error) {
	full, err := a.loadSubject(about.sandbox.Name, about.sandbox.Name)
	if err != nil {
		return about.sandbox.Observability.Logs, err
	}
	return full.sandbox.Observability.Logs, nil
}

// logging is the deployed image's or, if that cannot be read, the file's. It is nil except on AWS, where a launch does not inherit it.
func (t *target) logging(ctx context.Context, image string) (types.Logging, error) {
	if t.settings == nil {
		return nil, nil
	}
	if deployed, err := imagelogs.Of(ctx, lambdamicrovms.NewFromConfig(*t.settings), image, ""); deployed != nil || err != nil {
		return deployed, err
	}
	if logs := t.logsInFile(); logs.Enabled {
		return &types.LoggingMemberCloudWatch{Value: types.CloudWatchLogging{LogGroup: &logs.LogGroup}}, nil
	}
	return &types.LoggingMemberDisabled{}, nil
}

// launchInput names the sandbox's image and, on AWS, the role and connector that were deployed with it.
func (t *target) launchInput(ctx context.Context) (*lambdamicrovms.RunMicrovmInput, error) {
	if t.settings == nil {
		return &lambdamicrovms.RunMicrovmInput{ImageIdentifier: aws.String(arn.Image(t.region, t.sandbox.ImageName))}, nil
	}
	outputs, err := account.StackOutputs(ctx, *t.settings, t.service.StackName)
	image, role := outputs[template.ImageOutput(t.sandbox)], outputs[template.ExecutionRoleOutput(t.sandbox)]
	if errors.Is(err, account.ErrNoStack) || (err == nil && (image == "" || role == "")) {
		err = fmt.Errorf("sandbox %s is not deployed in the stack %s (%s); deploy it first", t.sandbox.Name, t.service.StackName, t.region)
	}
	if err != nil && t.implied {
		return nil, fmt.Errorf("%s\nTo run it on this machine, start `sandpit dev`, or use `sandpit invoke --local`", explain(err))
	}
	input := &lambdamicrovms.RunMicrovmInput{ImageIdentifier: &image, ExecutionRoleArn: &role}
	if connector := outputs[template.ConnectorOutput(t.sandbox)]; connector != "" {
		input.EgressNetworkConnectors = []string{connector}
	}
	return input, err
}

// launch ignores Ctrl-C, because a cancelled call could still launch a MicroVM that nothing would terminate.
func (t *target) launch(ctx context.Context, input *lambdamicrovms.RunMicrovmInput) (*client.MicroVM, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), launchTimeout)
	defer cancel()
	return t.clients[0].Run(ctx, input)
}

const (
	idPrefix      = "microvm-"
	shortIDChars  = 8
	launchTimeout = 20 * time.Second
)

// find takes a MicroVM's name, its id or, as `dev` prints them, the id's first characters.
func (t *target) find(ctx context.Context, given string) (*client.MicroVM, error) {
	vm, unknown := t.findNamed(ctx, given)
	if !errors.Is(unknown, client.ErrNotFound) {
		return vm, unknown
	}
	id := idPrefix + strings.TrimPrefix(given, idPrefix)
	if startOfID().MatchString(id) {
		vm, err := t.findID(ctx, id)
		if err != nil || vm != nil && (len(given) >= shortIDChars || !isNamed(ctx, vm)) {
			return vm, err
		}
	}
	if !errors.Is(unknown, client.ErrNoName) || startOfID().MatchString(id) && len(given) >= shortIDChars {
		unknown = fmt.Errorf("MicroVM not found: %s", id)
	}
	return nil, fmt.Errorf("%w\n`sandpit ps` lists them", unknown)
}

// isNamed keeps a name such as 1042, whose MicroVM has ended, from being taken for the start of another workspace's id.
func isNamed(ctx context.Context, vm *client.MicroVM) bool {
	found, _ := vm.Describe(ctx) // AWS and an older server have no names
	return found.Name != ""
}

// findNamed fails with [client.ErrNotFound] for what cannot be a name, too.
func (t *target) findNamed(ctx context.Context, name string) (vm *client.MicroVM, err error) {
	if name == "" || strings.HasPrefix(name, idPrefix) || t.clients[0].IsAWS() {
		return nil, client.ErrNotFound
	}
	for _, c := range t.clients {
		if vm, err = c.Find(ctx, name); !errors.Is(err, client.ErrNotFound) {
			break
		}
	}
	if err != nil && t.settings != nil && !errors.Is(err, client.ErrNoName) { // the SDK's settings may name a stand-in for AWS
		return nil, client.ErrNotFound
	}
	return vm, err
}

// findID returns nil if no id starts that way.
func (t *target) findID(ctx context.Context, id string) (*client.MicroVM, error) {
	const fullLength = len(idPrefix) + 36
	if len(t.clients) == 1 && len(id) >= fullLength {
		return t.clients[0].Find(ctx, id)
	}
	var owner *client.Client
	var matches []string
	for _, c := range t.clients {
		items, err := c.List(ctx, "")
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			if full := aws.ToString(item.MicrovmId); strings.HasPrefix(full, id) {
				owner, matches = c, append(matches, full)
			}
		}
	}
	switch len(matches) {
	case 0:
		return nil, nil
	case 1:
		return owner.Find(ctx, matches[0])
	default:
		return nil, fmt.Errorf("%s could be any of %s; give more of the id", id, strings.Join(matches, ", "))
	}
}

// findMicroVM is for a command whose only subject is one MicroVM.
func (a *app) findMicroVM(ctx context.Context, flags targetFlags, id string) (*client.MicroVM, error) {
	t, err := a.locateService(ctx, flags)
	if err != nil {
		return nil, err
	}
	return t.find(ctx, id)
}

func (a *app) locateService(ctx context.Context, flags targetFlags) (*target, error) {
	about, err := a.findSubject("")
	if err != nil {
		return nil, err
	}
	return a.locate(ctx, flags, about)
}

// findOwnMicroVM is findMicroVM for a call that AWS does not have, and asks AWS nothing. onAWS says what to do instead.
func (a *app) findOwnMicroVM(ctx context.Context, flags targetFlags, id, onAWS string) (*client.MicroVM, error) {
	unsupported := fmt.Errorf("%w\n%s. Or start `sandpit dev`, or name a server with --endpoint", client.ErrUnsupported, onAWS)
	if flags.aws {
		return nil, unsupported
	}
	t, err := a.locateService(ctx, flags)
	if err != nil {
		return nil, err
	}
	if t.clients[0].IsAWS() {
		return nil, unsupported
	}
	return t.find(ctx, id)
}
