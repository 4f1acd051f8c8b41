//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/google/go-cmp/cmp"

	"github.com/sandpit/sandpit/internal/guest"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fixture"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const (
	roleARNs     = "arn:aws:iam::123456789012:role/"
	serviceTrust = `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"sts:AssumeRole","Principal":{"Service":"lambda.amazonaws.com"}}]}`
	unavailable  = `IAM emulation unavailable for "app"`

	ownRoleStack = `{
		"Resources": {"Role": {"Type": "AWS::IAM::Role", "Properties": {"RoleName": "own", "AssumeRolePolicyDocument": ` + serviceTrust + `}}},
		"Outputs": {
			"AppExecutionRoleArn": {"Value": {"Fn::GetAtt": ["Role", "Arn"]}},
			"RoleArn": {"Value": {"Fn::GetAtt": ["Role", "Arn"]}},
			"Secret": {"Value": "password", "Export": {"Name": "secret-name"}}
		}}`
	borrowedRoleStack = `{
		"Resources": {"Group": {"Type": "AWS::Logs::LogGroup", "Properties": {"LogGroupName": "unused"}}},
		"Outputs": {"AppExecutionRoleArn": {"Value": "` + roleARNs + `borrowed"}}}`
)

var secretReader = sync.OnceValues(func() ([]byte, error) {
	path := filepath.Join(shared, "secretreader")
	if err := fixture.BuildStatic(testkit.Module+"/e2e/testdata/secretreader", path); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// useSecretReader puts that in the probe's place.
func (p *project) useSecretReader() *project {
	p.write("app/app", string(testkit.Must(secretReader())(p.t)))
	testkit.Check(p.t, os.Chmod(filepath.Join(p.Dir, "app", "app"), 0o755))
	return p
}

// in lends a project, with its build cache and its snapshots, to a subtest.
func (p *project) in(t *testing.T) *project {
	lent := *p
	lent.t = t
	return &lent
}

func (a *awsAccount) wantTrust(t *testing.T, role, want string) {
	t.Helper()
	var got, wanted any
	testkit.Check(t, json.Unmarshal([]byte(a.trustPolicy(role)), &got))
	testkit.Check(t, json.Unmarshal([]byte(want), &wanted))
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("the trust policy of %s (-want +got):\n%s", role, diff)
	}
}

func (a *awsAccount) wantSessionOf(t *testing.T, role, key string) {
	t.Helper()
	settings := a.settings
	settings.Credentials = credentials.NewStaticCredentialsProvider(key, "test", "")
	testkit.Contains(t, *testkit.Must(sts.NewFromConfig(settings).GetCallerIdentity(t.Context(), nil))(t).Arn, ":assumed-role/"+role+"/sandpit-dev")
}

func wantNoCredentials(t *testing.T, vm *microVM) {
	t.Helper()
	response, reply := vm.Do(http.MethodGet, "/key", "")
	if response.StatusCode == http.StatusOK || !strings.Contains(reply, "404") {
		t.Errorf("want the credentials service to have none, got %s %s", response.Status, reply)
	}
}

func TestExecutionRole(t *testing.T) {
	account := newAWSAccount(t)
	account.createStack("shop-dev", ownRoleStack)
	account.createStack("shop-borrow", borrowedRoleStack)
	roles := iam.NewFromConfig(account.settings)
	testkit.Must(roles.CreateRole(t.Context(), &iam.CreateRoleInput{RoleName: new("borrowed"), AssumeRolePolicyDocument: new(serviceTrust)}))(t)
	testkit.Must(secretsmanager.NewFromConfig(account.settings).CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{Name: new("password"), SecretString: new("swordfish")}))(t)
	service := account.project(t, "service: shop\n"+sandboxWith(
		fmt.Sprintf("environment: { SECRET: !ImportValue secret-name, AWS_ENDPOINT_URL: 'http://host.sandpit.internal:%s' }", account.gate.Port()),
	)).useSecretReader()
	const identity, restored = "Identity   " + roleARNs + "own", "Restored the trust policy of " + roleARNs + "own"

	t.Run("a guest reads a secret, and the edit is undone", func(t *testing.T) {
		dev := service.in(t).dev("--spares", "1", "--allow-host", account.gate.Port())
		dev.printed("Region     us-east-1\n", 1)
		testkit.Contains(t, dev.Stderr.String(), identity, "Added "+developer+" to the trust policy of "+roleARNs+"own")
		if got := dev.launch("app").Must(http.MethodGet, "/secret", ""); got != "swordfish" {
			t.Errorf("the guest read %q", got)
		}
		account.wantSessionOf(t, "own", account.signer("secretsmanager"))
		testkit.Check(t, dev.Interrupt())
		testkit.Contains(t, dev.Stderr.String(), restored)
		account.wantTrust(t, "own", serviceTrust)
	})

	t.Run("invoke --local", func(t *testing.T) {
		key := service.in(t).succeed("invoke", "--local", "--sandbox", "app", "-p", "/key")
		account.wantSessionOf(t, "own", strings.TrimSpace(key))
		account.wantTrust(t, "own", serviceTrust)
	})

	t.Run("the last of two undoes the edit", func(t *testing.T) {
		first := service.in(t).dev("--spares", "0")
		first.printed(identity, 1)
		second := service.in(t).dev("--spares", "0")
		second.printed(identity, 1)
		testkit.Check(t, first.Interrupt())
		testkit.Contains(t, account.trustPolicy("own"), developer)
		testkit.Contains(t, first.Stderr.String(), "Left the trust policy")
		testkit.Check(t, second.Interrupt())
		account.wantTrust(t, "own", serviceTrust)
	})

	t.Run("the next start undoes a killed one's edit, and may give the developer's own", func(t *testing.T) {
		killed := service.in(t).dev("--spares", "0")
		killed.printed(identity, 1)
		testkit.Check(t, killed.Cmd.Process.Kill())
		_ = killed.Wait()
		testkit.Contains(t, account.trustPolicy("own"), developer)

		next := service.in(t).dev("--spares", "0", "--no-assume-role")
		if key := next.launch("app").Must(http.MethodGet, "/key", ""); key != "test" {
			t.Errorf("the guest has the key %q", key)
		}
		next.printed("Identity   your own", 1)
		testkit.Contains(t, next.Stderr.String(), restored)
		account.wantTrust(t, "own", serviceTrust)
	})

	t.Run("an undo that fails is not claimed, and an edit that fails gives nothing", func(t *testing.T) {
		dev := service.in(t).dev("--spares", "0")
		dev.printed(identity, 1)
		account.readOnly.Store(true)
		defer account.readOnly.Store(false)
		testkit.Check(t, dev.Interrupt())
		if text := dev.Stderr.String(); strings.Contains(text, restored) || !strings.Contains(text, "may still be in the trust policy") {
			t.Errorf("dev printed:\n%s", text)
		}
		testkit.Must(roles.UpdateAssumeRolePolicy(t.Context(), &iam.UpdateAssumeRolePolicyInput{RoleName: new("own"), PolicyDocument: new(serviceTrust)}))(t)
		testkit.Check(t, os.RemoveAll(filepath.Join(service.Home, "trust")))

		dev = service.in(t).dev("--spares", "0")
		wantNoCredentials(t, dev.launch("app"))
		dev.printed("iam:UpdateAssumeRolePolicy", 1)
		testkit.Contains(t, dev.Stderr.String(), unavailable)
	})

	t.Run("a principal that was there stays", func(t *testing.T) {
		trusting := strings.Replace(serviceTrust, "}}]", `}},{"Sid":"ServerlessSandboxesLocalDevPolicy","Effect":"Allow","Action":"sts:AssumeRole","Principal":{"AWS":"`+developer+`"}}]`, 1)
		testkit.Must(roles.UpdateAssumeRolePolicy(t.Context(), &iam.UpdateAssumeRolePolicyInput{RoleName: new("own"), PolicyDocument: &trusting}))(t)
		dev := service.in(t).dev("--spares", "0")
		dev.printed(identity, 1)
		testkit.Check(t, dev.Interrupt())
		account.wantTrust(t, "own", trusting)
		testkit.Must(roles.UpdateAssumeRolePolicy(t.Context(), &iam.UpdateAssumeRolePolicyInput{RoleName: new("own"), PolicyDocument: new(serviceTrust)}))(t)
	})

	t.Run("no role means no credentials", func(t *testing.T) {
		dev := service.in(t).dev("--spares", "0", "--stage", "undeployed")
		wantNoCredentials(t, dev.launch("app"))
		dev.printed(unavailable+", whose MicroVMs get no AWS credentials: the stack shop-undeployed is not deployed", 1)
	})

	t.Run("another stack's role needs --assume-role", func(t *testing.T) {
		dev := service.in(t).dev("--spares", "0", "--stage", "borrow")
		wantNoCredentials(t, dev.launch("app"))
		dev.printed("does not belong to the stack shop-borrow; --assume-role", 1)
		account.wantTrust(t, "borrowed", serviceTrust)

		dev = service.in(t).dev("--spares", "0", "--stage", "borrow", "--assume-role")
		dev.printed("Identity   "+roleARNs+"borrowed", 1)
		testkit.Check(t, dev.Interrupt())
		account.wantTrust(t, "borrowed", serviceTrust)
	})

	t.Run("the environment comes from the stack, and a failed first build undoes the edit", func(t *testing.T) {
		p := account.project(t, "service: shop\n"+sandboxWith(
			"environment: { NAME: !Ref Role, ARN: !GetAtt Role.Arn, ACCOUNT: !Ref 'AWS::AccountId', ID: !GetAtt Role.RoleId, TEXT: !Sub text }"))
		dev := p.dev("--spares", "0")
		env := dev.launch("app").State().Env
		if _, has := env["ID"]; has || env["NAME"] != "own" || env["ARN"] != roleARNs+"own" || env["ACCOUNT"] != "123456789012" {
			t.Errorf("the guest has %v", env)
		}
		testkit.Contains(t, dev.Stderr.String(), "does not get ID", "none named RoleRoleId", "does not get TEXT")
		testkit.Check(t, dev.Interrupt())

		p.write("app/Dockerfile", harness.ScratchDockerfile+"ENV START_DELAY=2s CRASH=broken\n")
		testkit.Contains(t, p.fail("dev", "--port", "0"), "broken")
		account.wantTrust(t, "own", serviceTrust)
	})

	t.Run("under Docker", func(t *testing.T) {
		p := service.in(t)
		p.Env = append([]string{"DOCKER_HOST=" + testkit.Docker(t)}, p.Env...)
		dev := p.dev("--runtime", "docker", "--spares", "0")
		dev.printed(identity, 1)
		vm := dev.launch("app")
		account.wantSessionOf(t, "own", vm.Must(http.MethodGet, "/key", ""))
		vm.suspend()
		vm.await(types.MicrovmStateSuspended)
		vm.resume()
		vm.await(types.MicrovmStateRunning)
		account.wantSessionOf(t, "own", vm.Must(http.MethodGet, "/key", ""))

		vm.Header.Set("X-aws-proxy-port", fmt.Sprint(guest.MetadataPort))
		if response, _ := vm.Do(http.MethodPut, "/latest/api/token", ""); response.StatusCode != http.StatusBadGateway {
			t.Errorf("through the endpoint, the credentials service answered %s", response.Status)
		}
	})
}

func TestNoCredentialsOfOurOwn(t *testing.T) {
	p := newProject(t, sandboxWith("environment: { QUEUE: !Ref Queue }")).useSecretReader()
	p.Env = []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="}
	dev := p.dev("--spares", "0")
	wantNoCredentials(t, dev.launch("app"))
	dev.printed(unavailable+", whose MicroVMs get no AWS credentials: no AWS credentials were found\n", 1)
	testkit.Contains(t, dev.Stderr.String(), "does not get QUEUE")

	local := dev.launchWith(&sdk.RunMicrovmInput{ImageIdentifier: new("app"), ExecutionRoleArn: new("arn:aws:iam::000000000000:role/any")})
	testkit.Contains(t, local.Must(http.MethodGet, "/key", ""), "SANDPIT")
}
