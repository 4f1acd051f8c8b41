//go:build linux

package jobs

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/testrun"
)

const (
	service = "service: shop\nprovider: { name: aws }\nsandboxes:\n  box: { image: tools, command: none }\n"
	// askForRole prints the status of the credentials service's answer.
	askForRole = `ask() { printf "$1 HTTP/1.0\r\n$2\r\n\r\n" | nc 169.254.169.254 80; }
		token=$(ask "PUT /latest/api/token" "X-aws-ec2-metadata-token-ttl-seconds: 60" | tail -n 1)
		ask "GET /latest/meta-data/iam/security-credentials/" "X-aws-ec2-metadata-token: $token" | head -n 1 | cut -d ' ' -f 2`
)

func TestWithAnEngineOfItsOwn(t *testing.T) {
	noAWS := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("AWS was asked for %s", r.URL) }))
	defer noAWS.Close()
	u := newUser(t).with("AWS_ENDPOINT_URL=" + noAWS.URL)
	testkit.WriteTree(t, u.Dir, map[string]string{"serverless.yml": "{not: [yaml", "work/src/in": "data", "work/.env": "secret"})

	u.step("mistakes are refused before any build", func(u user) {
		for flags, complaint := range map[string]string{
			"tools --aws":                        "AWS runs only images that have been deployed",
			"tools --out ../x":                   "is not below",
			"tools --out .":                      "may be its root",
			"tools --dir nowhere":                "nowhere",
			"tools --exclude x":                  "no directory",
			"tools --memory 3G":                  "choose 512",
			"tools --idle 5m":                    "takes no command",
			"tools --allow=":                     "--allow is empty",
			"tools --allow a.com --no-egress":    "none of the others",
			"tools --secret a.com:key=the-value": "name of an environment variable",
			"tools --sandbox box":                "either the image",
			"tools --bogus":                      "unknown flag",
			"Tools":                              "not an image's name",
		} {
			u.fails(125, complaint, flags, "true")
		}
		u.fails(1, "give a command", "tools", "")
		if _, err := os.Stat(filepath.Join(u.Home, "snapshots")); err == nil {
			u.T.Error("something was built")
		}
	})

	u.step("jobs that start together share one build", func(u user) {
		first, second := u.start("tools", "true"), u.start("tools", "true")
		_, said := u.ends(first, 0)
		_, more := u.ends(second, 0)
		if n := strings.Count(said+more, "Building job from tools"); n != 1 {
			u.T.Errorf("there were %d builds", n)
		}
	})

	u.step("later ones need no build, and get nothing of ours unasked", func(u user) {
		u.with("MINE=mine").prints("input a mine first\n404\n", "tools --env A=a --env MINE --no-egress", `echo $(cat) $A $MINE $EDITION $AWS_ACCESS_KEY_ID; `+askForRole)
		u.prints("yes\r\n", "tools --tty --no-stdin", "test -t 1 && echo yes")
		_, said := u.ends(u.start("tools --allow pypi.org", "nc example.com 80"), 1)
		testkit.Contains(u.T, said, "sandpit: ", "launch with --allow example.com")
	})

	u.step("any user can write its directory, and outputs outlive a failure", func(u user) {
		u.fails(3, "no output missing", "tools --dir work --exclude .env --user 1234 --out missing --out src/in --out new",
			"test ! -e .env && echo ' more' >> src/in && mkdir new && id -u > new/id && touch unasked && ln -s /etc/passwd new/link; exit 3")
		if got := u.read("work/src/in") + u.read("work/new/id"); got != "data more\n1234\n" {
			u.T.Errorf("got back %q", got)
		}
		for _, name := range []string{"work/unasked", "work/new/link"} {
			if _, err := os.Lstat(filepath.Join(u.Dir, name)); err == nil {
				u.T.Errorf("%s was copied", name)
			}
		}
		u.fails(125, "no output missing", "tools --out missing", "true")
		u.fails(124, "--timeout", "tools --timeout 0.1", "sleep 600")
	})

	u.step("only what the command changed comes back", func(u user) {
		testkit.WriteTree(u.T, u.Dir, map[string]string{"repo/pkg/same": "a", "repo/pkg/edited": "a", "repo/pkg/.env": "mine"})
		same := filepath.Join(u.Dir, "repo/pkg/same")
		before := testkit.Must(os.Stat(same))(u.T)
		u.fails(0, "pkg/.env", "tools --dir repo --exclude **/.env --out pkg", "printf b > pkg/edited; echo theirs > pkg/.env")
		if got := u.read("repo/pkg/edited") + u.read("repo/pkg/.env"); got != "bmine" || !os.SameFile(before, testkit.Must(os.Stat(same))(u.T)) {
			u.T.Errorf("got back %q, or a file that was not changed", got)
		}
	})

	u.step("no signal leaves a guest", func(u user) {
		interrupted := u.busy("tools --out partial")
		testkit.Check(u.T, interrupted.Cmd.Process.Signal(syscall.SIGTERM))
		u.ends(interrupted, 125)
		if u.read("partial") != "so far\n" || len(u.Guests()) > 0 {
			u.T.Errorf("the output is %q, and the guests are %v", u.read("partial"), u.Guests())
		}
		killed := u.busy("tools")
		if n := len(u.Guests()); n != 1 {
			u.T.Errorf("one job has %d guests", n)
		}
		testkit.Check(u.T, killed.Cmd.Process.Kill())
		u.AwaitGuests(0)
	})

	u.step("a tag moves only with --pull", func(u user) {
		u.push("second")
		u.prints("first\n", "tools", "echo $EDITION")
		u.ends(u.start("tools --pull", "true"), 0)
		u.prints("second\n", "tools", "echo $EDITION")
		testkit.Contains(u.T, u.Run("disk", "free", "--json"), `"snapshotsRemoved": 1`)
	})

	u.step("a service's only sandbox needs no dev", func(u user) {
		testkit.WriteTree(u.T, u.Dir, map[string]string{"serverless.yml": service})
		if stdout, _ := u.ends(u.start("", askForRole), 0); stdout != "404\n" {
			u.T.Errorf("the credentials service answered %s", stdout)
		}
	})
}

func TestUnderDev(t *testing.T) {
	u := newUser(t)
	testkit.WriteTree(t, u.Dir, map[string]string{"serverless.yml": service})
	dev, endpoint := u.Start("dev", "--port", "0", "--spares", "0", "--no-assume-role")
	testkit.Contains(t, dev.Stderr.String(), "YOUR OWN AWS CREDENTIALS", "--no-credentials")

	u.prints("404\n", "", askForRole)
	u.prints("200\n", "--role arn:aws:iam::123456789012:role/any", askForRole)
	u.AwaitGuests(0)
	u.fails(125, "--runtime cannot be honoured", "--runtime docker", "true")
	_, said := u.ends(testrun.Start(t, u.Command(t.Context(), "invoke", "--no-credentials")), 1)
	testkit.Contains(t, said, "cannot be honoured")

	// The MicroVM of a job that is killed has only its lease left, even with a name.
	killed := u.busy("--name killed")
	testkit.Check(t, killed.Cmd.Process.Kill())
	left := testkit.Must(testkit.Must(client.NewLocal(endpoint))(t).Search(t.Context(), client.Search{Labels: map[string]string{"sandpit.job": "true"}}))(t)
	if len(left) != 1 || left[0].SuspendAtDeadline || time.Until(left[0].Deadline) > 2*time.Minute {
		t.Errorf("the jobs are %+v", left)
	}

	id := u.ID("run", "--name", "ann", "--reuse", "--label", "team=red", "--env", "A=a", "--suspend-at-deadline", "--keep-after-exit", "1m")
	u.prints(id+"\n", "--name ann --reuse", "")
	u.fails(1, "--reuse", "--name ann", "")
	testkit.Contains(t, u.Run("ps", "--label", "team=red"), id)
	testkit.Contains(t, u.Run("exec", "ann", "--", "sh", "-c", "echo A=$A"), "A=a")
	u.Run("terminate", "ann")
}

func TestOnAServer(t *testing.T) {
	operator := newUser(t)
	withKey := func(args ...string) user {
		var key aws.Credentials
		testkit.Check(t, json.Unmarshal([]byte(operator.Run("keys", append([]string{"create", "--json"}, args...)...)), &key))
		return operator.with("AWS_ACCESS_KEY_ID="+key.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+key.SecretAccessKey)
	}
	admin := withKey("admin")
	_, endpoint := operator.Start("serve", "--listen", "127.0.0.1:0", "--spares", "0", "--terminate-on-stop", "--accept-no-limits")
	admin.Endpoint = endpoint

	_, said := admin.ends(admin.start("tools --dir . --out report", "echo done > report"), 0)
	image := regexp.MustCompile(`run-tools-latest-\w+`).FindString(said)
	testkit.Contains(t, admin.read("report"), "done")

	admin.fails(125, "--registry-mirror cannot be honoured", "tools --registry-mirror "+admin.registry.Address, "true")
	_, said = admin.ends(admin.start(admin.registry.Address+"/nosuch", "true"), 125)
	testkit.Contains(t, said, "failed to build")
	if images := admin.Run("images"); strings.Contains(said, "earlier version") || strings.Contains(images, "nosuch") {
		t.Errorf("a failed first build said %s\nand left %s", said, images)
	}

	allowed, other := withKey("allowed", "--image", image), withKey("other", "--image", "other")
	allowed.Endpoint, other.Endpoint = endpoint, endpoint
	allowed.prints("first\n", "tools", "echo $EDITION")
	allowed.prints("first\n", image, "echo $EDITION")
	other.fails(125, image, "tools", "true")
	operator.AwaitGuests(0)

	// A save cannot take the place of the image that a name stands for.
	id := admin.ID("run", "tools")
	admin.Run("exec", id, "--", "sh", "-c", "touch /planted")
	admin.Run("save", id, "--image", "tools")
	admin.prints("", "tools", "test ! -e /planted")
	admin.prints("", "--image tools", "test -e /planted")
}
