package mfa

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/sandpit/sandpit/internal/testkit"
)

const profiles = `[profile base]
aws_access_key_id = test
aws_secret_access_key = test
[profile admin]
source_profile = base
role_arn = arn:aws:iam::123456789012:role/admin
mfa_serial = device
`

// useSTS accepts the code 123456, for a session that ends at expiry. Each prompt of the context that it returns is counted.
func useSTS(t *testing.T, code string, expiry time.Time) (ctx context.Context, prompts *int) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("TokenCode") != "123456" || r.FormValue("SerialNumber") != "device" || r.FormValue("DurationSeconds") != "3600" {
			http.Error(w, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>invalid code</Message></Error></ErrorResponse>", http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>assumed</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
			<SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`, expiry.UTC().Format(time.RFC3339))
	}))
	t.Cleanup(server.Close)
	dir := testkit.WriteTree(t, t.TempDir(), map[string]string{"config": profiles})
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "config"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(dir, "none"))
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:1") // so that nothing leaves this machine even if that endpoint is ignored
	t.Setenv("NO_PROXY", "none.invalid")
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_REGION", "us-east-1")
	prompts = new(int)
	return WithPrompt(t.Context(), func(context.Context, string) (string, error) { *prompts++; return code, nil }), prompts
}

func TestLoadsShareOneCode(t *testing.T) {
	ctx, prompts := useSTS(t, "123456", time.Now().Add(time.Hour))
	testkit.Must(Load(ctx, "base"))(t)
	if _, err := Load(WithoutPrompt(ctx), "admin"); !errors.Is(err, ErrCannotAsk) || *prompts != 0 {
		t.Fatalf("after %d prompts: %v", *prompts, err)
	}
	for _, ctx := range []context.Context{ctx, ctx, WithoutPrompt(ctx)} {
		settings := testkit.Must(Load(ctx, "admin", config.WithRegion("eu-west-1")))(t)
		if keys := testkit.Must(settings.Credentials.Retrieve(ctx))(t); keys.AccessKeyID != "assumed" || settings.Region != "eu-west-1" || *prompts != 1 {
			t.Errorf("got the key %s in %s after %d prompts", keys.AccessKeyID, settings.Region, *prompts)
		}
	}
}

func TestAWrongCodeIsNotAskedForAgain(t *testing.T) {
	ctx, prompts := useSTS(t, "000000", time.Time{})
	for range 2 {
		_, err := Load(ctx, "admin")
		testkit.Contains(t, fmt.Sprint(err), `signing in to the AWS profile "admin"`, "invalid code")
	}
	if *prompts != 1 {
		t.Errorf("it asked %d times", *prompts)
	}
}

func TestAnExpiredSessionDoesNotAskAgain(t *testing.T) {
	ctx, prompts := useSTS(t, "123456", time.Now().Add(-time.Minute))
	_, err := testkit.Must(Load(ctx, "admin"))(t).Credentials.Retrieve(ctx)
	testkit.Contains(t, fmt.Sprint(err), "has expired", "duration_seconds")
	if *prompts != 1 {
		t.Errorf("it asked %d times", *prompts)
	}
}

// endpointRecorder sends nothing, so a mistake cannot reach the real STS.
type endpointRecorder struct{ options sts.Options }

func (r *endpointRecorder) AssumeRole(_ context.Context, _ *sts.AssumeRoleInput, options ...func(*sts.Options)) (*sts.AssumeRoleOutput, error) {
	for _, apply := range options {
		apply(&r.options)
	}
	return &sts.AssumeRoleOutput{}, nil
}

func TestTheCodeGoesToTheCommonEndpointUnlessSTSHasItsOwn(t *testing.T) {
	for want, own := range map[string]*string{"common": nil, "own": aws.String("own")} {
		recorder := &endpointRecorder{sts.Options{BaseEndpoint: own}}
		testkit.Must(atEndpoint{recorder, &aws.Config{BaseEndpoint: aws.String("common")}}.AssumeRole(t.Context(), nil))(t)
		if got := aws.ToString(recorder.options.BaseEndpoint); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
