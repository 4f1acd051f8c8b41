//go:build linux

package agents

import (
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/caller"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/arn"
	"github.com/sandpit/sandpit/internal/testkit"
)

func (s server) testSaveUnderDev(t *testing.T) {
	parent := s.launch(t, theApp)
	write(t, parent, "/note", "first")
	name, said := s.run(t, 0, "save", parent.ID)
	equal(t, "the name", name, "shop-app-dev-saved")
	testkit.Contains(t, said, "version 1.0")

	id, _ := s.run(t, 0, "run", "--image", name)
	child := s.find(t, id)
	equal(t, "the saved file", read(t, child, "/note"), "first")
	s.hasRules(t, child)
	write(t, child, "/note", "second")
	s.suspend(t, child)
	saved := testkit.Must(child.Save(s.ctx, ""))(t)
	equal(t, "a save of a saved image's MicroVM", saved.Name+" "+saved.Version, name+" 2.0")
	latest := s.launch(t, client.Launch{Image: name})
	equal(t, "the latest version's file", read(t, latest, "/note"), "second")
	equal(t, "its hooks", hooksOf(t, latest), "ready run suspend resume run")
	equal(t, "the first version's file", read(t, s.launch(t, client.Launch{Image: saved.ARN, Version: "1.0"}), "/note"), "first")
	version := testkit.Must(s.api().GetMicrovmImageVersion(s.ctx, &lambdamicrovms.GetMicrovmImageVersionInput{ImageIdentifier: &saved.ARN, ImageVersion: aws.String("2.0")}))(t)
	equal(t, "the version's memory", *version.Resources[0].MinimumMemoryInMiB, 512)

	for image, want := range map[string]string{"shop-app-dev": "built from code", "../up": "cannot name an image"} {
		_, said = s.run(t, 1, "save", parent.ID, "--image", image)
		testkit.Contains(t, said, want)
	}

	testkit.Check(t, s.process.Interrupt())
	s = s.dev(t)
	kept := s.launch(t, client.Launch{Image: name})
	equal(t, "the save's file after a restart", read(t, kept, "/note"), "second")
	s.hasRules(t, kept)
}

// hasRules wants a name to be refused for the sandbox's own rules, which a lack of any would not do.
func (s server) hasRules(t *testing.T, vm *client.MicroVM) {
	t.Helper()
	appOf(t, vm).Do(http.MethodGet, "/fetch?url=http://other.test/", "")
	var logged string
	testkit.Eventually(t, "the refusal is logged", func() bool {
		logged, _ = s.run(t, 0, "logs", "--image", arn.ImageName(vm.ImageARN), "--endpoint", s.endpoint)
		return strings.Contains(logged, "other.test")
	})
	testkit.Contains(t, logged, "egress.allow")
	if said := s.process.Stderr.String(); strings.Contains(said, "are missing") {
		t.Errorf("the rules were lost:\n%s", said)
	}
}

// forkOnce always sends the same client token.
func (s server) forkOnce(t *testing.T, vm *client.MicroVM) wire.Child {
	key := credentials.NewStaticCredentialsProvider(os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), "")
	signer := caller.Caller{URL: s.endpoint, Region: "us-east-1", Credentials: key, HTTP: http.DefaultClient}
	var forks wire.Forks
	testkit.Check(t, signer.Call(s.ctx, http.MethodPost, "/microvms/"+vm.ID+"/forks", testkit.Must(caller.JSON(wire.Fork{Suspended: true, ClientToken: "once"}))(t), &forks))
	return forks.MicroVMs[0]
}

const secret = "hunter2-hunter2"

const withRules = config + `    egress:
      allow: [allowed.test]
      secrets:
        - { host: allowed.test, header: X-Key, value: ` + secret + ` }
`

// signAsNewKey sets the key of the commands, and of clients made afterwards.
func (p *project) signAsNewKey(t *testing.T, args ...string) {
	var key aws.Credentials
	printed, _ := p.run(t, 0, append([]string{"keys", "create", "--json"}, args...)...)
	testkit.Check(t, json.Unmarshal([]byte(printed), &key))
	p.Env = []string{"AWS_ACCESS_KEY_ID=" + key.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + key.SecretAccessKey}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": key.AccessKeyID, "AWS_SECRET_ACCESS_KEY": key.SecretAccessKey, "AWS_REGION": "us-east-1",
		"AWS_PROFILE": "", "AWS_SESSION_TOKEN": "", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		t.Setenv(name, value)
	}
}

func TestSaveUnderServe(t *testing.T) {
	p, address := newProject(t, withRules), freeAddress(t)
	p.signAsNewKey(t, "admin")
	s := p.serve(t, address, "--max-lifetime", "72h")
	at := "--endpoint=" + s.endpoint
	s.run(t, 0, "deploy", at)
	id, _ := s.run(t, 0, "run", "--sandbox", "app", "--max-duration", "48h", at)
	parent := s.find(t, id)
	write(t, parent, "/note", "kept")
	_, said := s.run(t, 0, "save", id, "--image", "warm", at)
	if strings.Contains(said, "only until") {
		t.Errorf("a server's save is called temporary: %s", said)
	}
	_, said = s.run(t, 1, "save", id, "--image", "shop-app-dev", at)
	testkit.Contains(t, said, "built from code")
	s.terminate(t, parent)

	t.Run("with a limited key", func(t *testing.T) {
		admin := p.Env
		defer func() { p.Env = admin }()
		p.signAsNewKey(t, "tenant", "--image", "shop-app-dev")
		limited := s
		limited.client = testkit.Must(client.Connect(s.ctx, s.endpoint))(t)
		own, others := limited.launch(t, client.Launch{Service: "shop", Sandbox: "app"}), s.launch(t, client.Launch{Image: "warm"})
		limited.terminate(t, testkit.Must(own.Fork(s.ctx, client.Fork{Suspended: true}))(t)[0])
		_, said := s.run(t, 1, "save", own.ID, "--image", "warm", at)
		testkit.Contains(t, said, "not authorized")
		_, said = s.run(t, 1, "fork", others.ID, at)
		testkit.Contains(t, said, "not found")
		s.terminate(t, own)
		s.terminate(t, others)
		testkit.Contains(t, s.process.Stderr.String(), `"operation":"ForkMicrovm"`, `"operation":"SaveMicrovm"`)
	})

	source := testkit.Must(s.client.Launch(s.ctx, client.Launch{Image: "warm"}))(t)
	forked := s.forkOnce(t, source)
	s.terminate(t, source)
	s.run(t, 0, "remove", at)
	testkit.Check(t, s.process.Cmd.Process.Kill())
	_ = s.process.Wait() // it was killed
	s = p.serve(t, address)
	id, _ = s.run(t, 0, "run", "--image", "warm", "--idle", "5m", at)
	child := s.find(t, id)
	equal(t, "the file, after a crash and with the parent's image gone", read(t, child, "/note"), "kept")

	s.hasRules(t, child)
	equal(t, "the reply to a fork repeated after the crash", s.forkOnce(t, source), forked)
	testkit.Check(t, filepath.WalkDir(p.Home, func(path string, _ fs.DirEntry, err error) error {
		if strings.Contains(path, "records.db") && strings.Contains(string(testkit.Must(os.ReadFile(path))(t)), secret) {
			t.Errorf("%s holds the secret unsealed", path)
		}
		return nil // the builder's files may be unreadable
	}))
}
