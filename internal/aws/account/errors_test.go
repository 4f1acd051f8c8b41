package account

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

func TestExplainNamesMissingActions(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amzn-Errortype", "AccessDeniedException")
		w.WriteHeader(http.StatusForbidden)
		fmt.Fprint(w, `{"message": "no"}`)
	}))
	defer server.Close()
	settings := aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
	_, run := lambdamicrovms.NewFromConfig(settings).RunMicrovm(t.Context(), &lambdamicrovms.RunMicrovmInput{ImageIdentifier: aws.String("app")})
	_, head := S3(settings).HeadBucket(t.Context(), &s3.HeadBucketInput{Bucket: aws.String("ours")})

	got := Explain(errors.Join(fmt.Errorf("launching app: %w", run), fmt.Errorf("checking ours: %w", head)))
	const want = `launching app: RunMicrovm: no (AccessDeniedException)
The caller needs permission for lambda:RunMicrovm, iam:PassRole and lambda:PassNetworkConnector
checking ours: HeadBucket: Forbidden (Forbidden)
The caller needs permission for s3:ListBucket`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestExplainUnreadableReply(t *testing.T) {
	for _, body := range []string{"<html>Not Found</html>", ""} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprint(w, body)
		}))
		t.Cleanup(server.Close)
		settings := aws.Config{Region: "us-east-1", BaseEndpoint: &server.URL, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
		_, err := lambdamicrovms.NewFromConfig(settings).RunMicrovm(t.Context(), &lambdamicrovms.RunMicrovmInput{ImageIdentifier: aws.String("app")})
		if got, want := Explain(err), "RunMicrovm: HTTP 404 from Lambda Microvms, in a reply that cannot be read"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
