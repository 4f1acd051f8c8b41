//go:build linux

package serve

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"

	"github.com/sandpit/sandpit/client"
	"github.com/sandpit/sandpit/internal/api/model"
	"github.com/sandpit/sandpit/internal/api/wire"
	"github.com/sandpit/sandpit/internal/aws/sigv4"
	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/harness"
)

const listedRole = "arn:aws:iam::123456789012:role/listed"

func failure[T any](_ T, err error) string { return fmt.Sprint(err) }

// send returns the status, the error's name and the body.
func (s *site) send(request *http.Request) string {
	response := testkit.Must(s.settings(s.admin).HTTPClient.Do(request))(s.t)
	defer response.Body.Close()
	return fmt.Sprint(response.StatusCode, " ", response.Header.Get("X-Amzn-Errortype"), " ", string(testkit.Must(io.ReadAll(response.Body))(s.t)))
}

func (s *site) request(method, path, body string) *http.Request {
	return testkit.Must(http.NewRequestWithContext(s.ctx, method, s.endpoint+path, strings.NewReader(body)))(s.t)
}

func (s *site) api(key aws.Credentials) *sdk.Client { return sdk.NewFromConfig(s.settings(key)) }

func TestKeys(t *testing.T) {
	s := newSite(t, sandbox("app")+sandbox("private"))
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s as %s</AccessKeyId><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>",
			r.FormValue("RoleArn"), r.FormValue("RoleSessionName"), time.Now().Add(time.Hour).Format(time.RFC3339))
	}))
	defer sts.Close()
	s.operator.Env = []string{"AWS_ENDPOINT_URL_STS=" + sts.URL}
	s.serve("--allow-role", listedRole, "--max-lifetime", "72h")
	s.exit(0, "deploy")
	app, private := aws.String(imageARNs+"shop-app-dev"), aws.String(imageARNs+"shop-private-dev")
	admin := s.api(s.admin)
	launch := &sdk.RunMicrovmInput{ImageIdentifier: private, ClientToken: aws.String("once")}
	hidden := testkit.Must(admin.RunMicrovm(s.ctx, launch))(t)

	t.Run("every route needs a signature", func(t *testing.T) {
		routes := []string{"GET /sandpit/v1/images/x/logs", "POST /sandpit/v1/services/a/stages/b/images", "GET /unknown"}
		for _, o := range model.Operations() {
			routes = append(routes, o.Method+" "+strings.NewReplacer("{", "", "}", "").Replace(o.Path))
		}
		for _, route := range routes {
			method, path, _ := strings.Cut(route, " ")
			testkit.Contains(t, s.send(s.request(method, path, "")), "403 MissingAuthenticationTokenException")
		}
		testkit.Contains(t, s.send(s.request(http.MethodGet, "/healthz", "")), "200")
		wrong := aws.Credentials{AccessKeyID: s.admin.AccessKeyID, SecretAccessKey: "guess"}
		testkit.Contains(t, failure(s.api(wrong).ListMicrovms(s.ctx, nil)), "InvalidSignatureException")

		url, _, err := v4.NewSigner().PresignHTTP(s.ctx, s.admin, s.request(http.MethodGet, "/2025-09-09/microvms?X-Amz-Expires=600", ""), sigv4.Hash(nil), "lambda", "us-east-1", time.Now())
		testkit.Check(t, err)
		testkit.Contains(t, s.send(s.request(http.MethodGet, strings.TrimPrefix(url, s.endpoint), "")), "200", *hidden.MicrovmId)
	})

	t.Run("a large request is refused", func(t *testing.T) {
		request := s.request(http.MethodPost, "/2025-09-09/microvms", strings.Repeat(" ", wire.MaxBodyBytes+1))
		testkit.Check(t, v4.NewSigner().SignHTTP(s.ctx, s.admin, request, sigv4.Hash(nil), "lambda", "us-east-1", time.Now()))
		testkit.Contains(t, s.send(request), "413 RequestEntityTooLargeException")
	})

	t.Run("a changed upload is not built", func(t *testing.T) {
		const body = `{"image":{"name":"forged","baseImageArn":"arn:aws:lambda:us-east-1:aws:microvm-image:al2023-1",` +
			`"buildRoleArn":"` + listedRole + `","codeArtifact":{"uri":"upload://1"}}}`
		for _, try := range [][2]string{{"evil", "403 InvalidSignatureException"}, {"good", `"imageVersion":"1.0"`}} {
			request, hash := s.request(http.MethodPost, "/sandpit/v1/services/a/stages/b/images", body+try[0]), sigv4.Hash([]byte(body+"good"))
			request.Header.Set(sigv4.PayloadHeader, hash)
			testkit.Check(t, v4.NewSigner().SignHTTP(s.ctx, s.admin, request, hash, "lambda", "us-east-1", time.Now()))
			testkit.Contains(t, s.send(request), try[1])
		}
	})

	t.Run("a limited key keeps to its images until it is revoked", func(t *testing.T) {
		key := s.newKey("web", "--image", "shop-app-dev")
		limited := s.api(key)
		s.signAs(key)
		defer s.signAs(s.admin)
		own := *testkit.Must(limited.RunMicrovm(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: app}))(t).MicrovmId
		seen := s.exit(0, "ps --json") + s.exit(0, "info --json")
		testkit.Contains(t, seen, own, "shop-app-dev")
		lacks(t, seen, *hidden.MicrovmId, "shop-private-dev")
		if images := testkit.Must(limited.ListMicrovmImages(s.ctx, nil))(t).Items; len(images) != 1 {
			t.Errorf("it sees %d images", len(images))
		}
		testkit.Contains(t, s.exit(0, "logs --sandbox app"), "COPY app")
		for _, refusal := range []string{
			failure(limited.RunMicrovm(s.ctx, launch)),
			failure(limited.DeleteMicrovmImage(s.ctx, &sdk.DeleteMicrovmImageInput{ImageIdentifier: app})),
			s.exit(1, "logs --sandbox private"),
			s.exit(1, "deploy"),
		} {
			testkit.Contains(t, refusal, "user/web is not authorized")
		}
		testkit.Contains(t, s.exit(1, "terminate "+*hidden.MicrovmId), "not found")
		testkit.Contains(t, failure(limited.CreateMicrovmShellAuthToken(s.ctx, &sdk.CreateMicrovmShellAuthTokenInput{MicrovmIdentifier: hidden.MicrovmId, ExpirationInMinutes: aws.Int32(1)})), "not found")
		s.exit(0, "terminate "+own)

		testkit.Check(t, s.operator.Command(s.ctx, "keys", "revoke", "web").Run())
		testkit.Contains(t, failure(limited.ListMicrovms(s.ctx, nil)), "UnrecognizedClientException")
		for _, want := range []logLine{
			{Msg: "audit", Operation: "CreateKey", Resource: "admin", Outcome: "ok"}, // before the server started
			{Msg: "audit", Operation: "CreateKey", Resource: "web", Outcome: "ok"},
			{Msg: "audit", Operation: "RevokeKey", Resource: "web", Outcome: "ok"},
			{Msg: "audit", Key: "web", Operation: "RunMicrovm", Resource: own, Outcome: "ok"},
			{Msg: "audit", Key: "web", Operation: "DeleteMicrovmImage", Resource: *app, Outcome: "AccessDeniedException"},
		} {
			testkit.Eventually(t, fmt.Sprint("the audit has ", want), func() bool { return slices.Contains(s.logged("audit"), want) })
		}
		lacks(t, s.server.Stderr.String()+string(testkit.Must(s.operator.Command(s.ctx, "keys", "list", "--json").Output())(t)), key.SecretAccessKey, s.admin.SecretAccessKey)
	})

	t.Run("guests get only a listed role", func(t *testing.T) {
		microVMs := testkit.Must(client.New(s.settings(s.admin), s.endpoint))(t)
		for _, role := range []string{listedRole, listedRole + "-not"} {
			vm := testkit.Must(microVMs.Run(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: app, ExecutionRoleArn: &role}))(t)
			testkit.Contains(t, testkit.Must(harness.Get(s.ctx, vm, "/credentials"))(t), map[bool]string{true: role + " as " + vm.ID, false: "404"}[role == listedRole])
		}
	})

	t.Run("the operator raises the lifetime", func(t *testing.T) {
		if got := *hidden.MaximumDurationInSeconds; got != 72*3600 {
			t.Errorf("the default is %d s", got)
		}
		testkit.Must(admin.RunMicrovm(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: app, MaximumDurationInSeconds: aws.Int32(72 * 3600)}))(t)
		testkit.Contains(t, failure(admin.RunMicrovm(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: app, MaximumDurationInSeconds: aws.Int32(72*3600 + 1)})), "less than or equal to 259200")
	})

	t.Run("a renewed certificate is served, and the old one's CA is no use", func(t *testing.T) {
		before := testkit.Must(client.New(s.settings(s.admin), s.endpoint))(t)
		vm := testkit.Must(before.Find(s.ctx, *hidden.MicrovmId))(t) // its connection to the API stays open
		s.renewCertificate()
		isServed := func() bool { return failure(s.api(s.admin).ListMicrovms(s.ctx, nil)) == "<nil>" }
		testkit.Eventually(t, "the new one is served", func() bool {
			first, second := isServed(), isServed() // in a fleet, by each gateway
			return first && second
		})
		testkit.Contains(t, failure(harness.Get(s.ctx, vm, "/")), "unknown authority")
	})

	t.Run("a client token outlasts the server", func(t *testing.T) {
		s.serve()
		if again := testkit.Must(s.api(s.admin).RunMicrovm(s.ctx, launch))(t); *again.MicrovmId != *hidden.MicrovmId {
			t.Error("the repeated call launched another MicroVM")
		}
		launch.ImageIdentifier = app
		testkit.Contains(t, failure(s.api(s.admin).RunMicrovm(s.ctx, launch)), "different request parameters")
	})
}
