package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandpit/sandpit/internal/aws/account"
	"github.com/sandpit/sandpit/internal/config"
	"github.com/sandpit/sandpit/internal/deploy"
	"github.com/sandpit/sandpit/internal/deploy/access"
	"github.com/sandpit/sandpit/internal/deploy/bucket"
	"github.com/sandpit/sandpit/internal/deploy/bundle"
)

// checkTimeout bounds one check of an account, with its retries.
const checkTimeout = 2 * time.Minute

// Only checks of an account have these.
const (
	// Warning is a fault that does not stop a deploy.
	Warning Status = "warning"
	// Unknown is a check that could not be made, so a deploy may still fail.
	Unknown Status = "unknown"
)

// AWSReport is the outcome of all checks of an account.
type AWSReport struct {
	// Status is the worst of the checks'. Only a problem means that a deploy could not work.
	Status Status    `json:"status"`
	Checks []Finding `json:"checks"`
	// Missing holds the actions that are not allowed. The policies allow them, for the caller and for CloudFormation's role.
	Missing    []access.Gap   `json:"missing"`
	Policy     *access.Policy `json:"policy,omitempty"`
	RolePolicy *access.Policy `json:"deploymentRolePolicy,omitempty"`
}

// AWSOptions says what is to be deployed, and with which settings.
type AWSOptions struct {
	// Service returns nil if there is no configuration.
	Service func() (*config.Service, error)
	// Settings is given what Service returned.
	Settings func(*config.Service) (aws.Config, error)
	// Found is given each finding as it is made.
	Found func(Finding)
}

// inspection holds what the checks of an account have learnt so far.
type inspection struct {
	report   AWSReport
	hasFile  bool
	settings aws.Config
	caller   string
	stage    access.Stage
	deployer *deploy.Deployer
	bases    baseVersions
}

// RunAWS checks whether a deploy could work. It changes nothing, and fails only if ctx ends.
func RunAWS(ctx context.Context, options AWSOptions) (AWSReport, error) {
	i := &inspection{report: AWSReport{Status: OK, Missing: []access.Gap{}}}
	// Each of these is needed by all that follow. They get no time limit here, since they may wait for an MFA code.
	first := []check{
		{"configuration", func(context.Context) Finding { return i.readService(options.Service) }},
		{"credentials", func(ctx context.Context) Finding { return i.signIn(ctx, options.Settings) }},
	}
	rest := []check{
		{"region", i.tryRegion}, {"base image", i.tryBase}, {"stack", i.tryStack}, {"bucket", i.tryBucket},
		{"permissions", i.tryCaller}, {"CloudFormation", i.tryStackRights},
	}
	var failed string
	for n, c := range slices.Concat(first, rest) {
		var finding Finding
		switch {
		case failed != "":
			finding = Finding{Status: Skipped, Detail: "it needs the " + failed}
		case n < len(first):
			if finding = c.try(ctx); finding.Status == Problem {
				failed = c.name
			}
		default:
			limited, cancel := context.WithTimeout(ctx, checkTimeout)
			finding = c.try(limited)
			cancel()
		}
		if ctx.Err() != nil {
			return i.report, context.Cause(ctx)
		}
		finding.Name = c.name
		i.report.Checks, i.report.Status = append(i.report.Checks, finding), worse(i.report.Status, finding.Status)
		options.Found(finding)
	}
	return i.report, nil
}

func worse(a, b Status) Status {
	order := []Status{Skipped, OK, Warning, Unknown, Problem}
	return order[max(slices.Index(order, a), slices.Index(order, b))]
}

// couldNotCheck is like [problem], for a check that itself failed.
func couldNotCheck(err error, fallback string) Finding {
	finding := problem("could not check: "+account.Explain(err), fallback)
	finding.Status = Unknown
	return finding
}

func (i *inspection) readService(load func() (*config.Service, error)) Finding {
	service, err := load()
	if err == nil && service != nil {
		err = bundle.Check(service)
	}
	switch {
	case err != nil:
		return Finding{Status: Problem, Detail: err.Error(), Fix: "Correct that, and run this again"}
	case service == nil:
		return Finding{Status: Skipped, Detail: "there is no serverless.yml here, so the checks are for a service of any name, with default settings"}
	}
	i.stage.Service, i.hasFile = service, true
	for _, sandbox := range service.Sandboxes {
		if !sandbox.Egress.IsZero() {
			return Finding{
				Status: Warning, Detail: fmt.Sprintf("AWS cannot enforce the `egress` of %s, so a deploy refuses it unless told otherwise", sandbox.Name),
				Fix: "Deploy with --accept-unenforced-egress to let guests reach the whole internet, or to a sandpit server with --endpoint",
			}
		}
	}
	return passed("stage %s of %s", service.Stage, service.Name)
}

func (i *inspection) signIn(ctx context.Context, load func(*config.Service) (aws.Config, error)) Finding {
	var err error
	if i.settings, err = load(i.stage.Service); err != nil {
		return problem(account.Explain(err), checkCredentials)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	caller, err := sts.NewFromConfig(i.settings).GetCallerIdentity(ctx, nil)
	if err != nil {
		return problem(account.Explain(err), checkCredentials+". Check too that "+i.settings.Region+" is a region that the account has enabled")
	}
	if !i.hasFile {
		i.stage.Service = access.AnyService(i.settings.Region)
	}
	i.caller, i.stage.Account = aws.ToString(caller.Arn), aws.ToString(caller.Account)
	i.deployer = deploy.New(i.settings, i.stage.Service, func(string, ...any) {})
	return passed("%s", i.caller)
}

const fixAndRetry = "A deploy would fail in the same way. Correct that, and run this again"

func (i *inspection) tryStack(ctx context.Context) Finding {
	if !i.hasFile {
		return Finding{Status: Skipped, Detail: "it needs a serverless.yml"}
	}
	var err error
	if i.stage.Stack, err = i.deployer.InspectStack(ctx); err == nil {
		i.stage.OldTrust, err = i.deployer.HasOldTrust(ctx, i.stage.Stack)
	}
	switch {
	case err != nil:
		return problem(account.Explain(err), fixAndRetry)
	case i.stage.Stack == nil:
		return passed("%s would be created", i.stage.Service.StackName)
	}
	return passed("%s is in %s", i.stage.Service.StackName, i.stage.Stack.StackStatus)
}

func (i *inspection) tryBucket(ctx context.Context) Finding {
	var err error
	i.stage.Bucket, err = i.deployer.InspectBucket(ctx, i.stage.Stack)
	name, encryption := i.stage.Bucket.Name, i.stage.Service.Deployment.Bucket.Encryption
	switch {
	case err != nil:
		return problem(account.Explain(err), fixAndRetry)
	case encryption.CustomerKey != "":
		return problem("neither CloudFormation nor a build can read an upload under sseCustomerKey", "Use sseKMSKeyId instead")
	case encryption.KMSKeyID != "" && encryption.ServerSideEncryption == "AES256":
		return problem("S3 refuses an upload with both sseKMSKeyId and AES256", "Remove one of sseKMSKeyId and serverSideEncryption")
	case i.stage.Bucket.New:
		return passed("%s would be created", name)
	case encryption.ServerSideEncryption != "" || encryption.KMSKeyID != "": // which wins over the bucket's default
		return passed("%s", name)
	}
	switch key, err := bucket.New(i.settings, i.stage.Service, name).DefaultKey(ctx); {
	case err != nil:
		return couldNotCheck(fmt.Errorf("whether %s, which exists, encrypts with a key of yours: %w", name, err), "Run this again")
	case key != "":
		return i.unnamedKey(name, key)
	}
	return passed("%s", name)
}

// unnamedKey is only a warning if the user has had a hand in every build role, which may then have the right already.
func (i *inspection) unnamedKey(bucket, key string) Finding {
	finding := problem(fmt.Sprintf("%s encrypts with the key %s, which the build roles are not granted", bucket, key),
		"Set provider.deploymentBucket.sseKMSKeyId to that key")
	if !slices.ContainsFunc(i.stage.Service.Sandboxes, func(sandbox config.Sandbox) bool {
		role := sandbox.IAM.BuildRole
		return !sandbox.InS3() && role.Existing == nil && len(role.Statements) == 0 && len(role.ManagedPolicies.Items) == 0
	}) {
		finding.Status = Warning
	}
	return finding
}
