//go:build unix

package deploy

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	awsaccount "github.com/sandpit/sandpit/internal/aws/account"
)

// account is a proxy in front of moto. It serves the MicroVMs API itself, and lets a test answer any other call.
type account struct {
	t   *testing.T
	url string
	// These go straight to moto.
	settings aws.Config
	stacks   *cloudformation.Client
	objects  *s3.Client

	mu sync.Mutex
	// calls holds the names of operations, or for S3 and MicroVMs the method and path.
	calls []string
	// actions holds the IAM actions of the running command's calls, and lastActions those of the one before, once each.
	actions, lastActions []string
	intercepts           map[string]intercept
	microVMs             microVMsAPI
	// aged makes every object look years old.
	aged bool
}

// intercept reports whether it has answered.
type intercept func(w http.ResponseWriter, form url.Values) bool

func newAccount(t *testing.T, moto string) *account {
	must(http.Post(moto+"/moto-api/reset", "", nil)).Body.Close()
	a := &account{t: t, intercepts: map[string]intercept{}, settings: aws.Config{
		Region: "us-east-1", BaseEndpoint: &moto, Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	}}
	a.stacks, a.objects = cloudformation.NewFromConfig(a.settings), awsaccount.S3(a.settings)

	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(moto)))
	proxy.ModifyResponse = a.age
	microVMs := a.microVMs.routes()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		name, form := identify(r)
		a.calls, a.actions = append(a.calls, name), append(a.actions, actionOf(r, name))
		switch answer := a.intercepts[name]; {
		case answer != nil && answer(w, form):
		case strings.HasPrefix(r.URL.Path, microVMsPrefix):
			microVMs.ServeHTTP(w, r)
		default:
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	a.url = server.URL
	return a
}

// identify also respells a TemplateURL, since moto finds a bucket in a path only under localhost.
func identify(r *http.Request) (name string, form url.Values) {
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		form = must(url.ParseQuery(string(must(io.ReadAll(r.Body)))))
		if address := form.Get("TemplateURL"); address != "" {
			form.Set("TemplateURL", strings.Replace(address, "127.0.0.1", "localhost", 1))
		}
		body := form.Encode()
		r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	}
	_, target, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	return cmp.Or(form.Get("Action"), target, r.Method+" "+r.URL.Path), form
}

var lastModifiedYear = regexp.MustCompile(`<LastModified>\d{4}`)

func (a *account) age(response *http.Response) error {
	if !a.aged || !response.Request.URL.Query().Has("list-type") {
		return nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	response.Body = io.NopCloser(bytes.NewReader(lastModifiedYear.ReplaceAll(body, []byte("<LastModified>2020"))))
	return err
}

// locked runs f while no call is being served.
func (a *account) locked(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

func (a *account) intercept(operation string, answer intercept) {
	a.locked(func() { a.intercepts[operation] = answer })
}

// takeCalls returns the calls that match a pattern, and forgets all.
func (a *account) takeCalls(pattern string) (calls []string) {
	a.locked(func() {
		for _, call := range a.calls {
			if regexp.MustCompile(pattern).MatchString(call) {
				calls = append(calls, call)
			}
		}
		a.calls = nil
	})
	return calls
}

// writes matches the calls that change something.
const writes = `^(Create|Update|Delete|Execute|Put|Set|PUT|POST|DELETE)`

// refuse answers in CloudFormation's protocol.
func refuse(w http.ResponseWriter, status int, code, message string) bool {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code, message)
	return true
}

// reply answers in CloudFormation's protocol.
func reply(w http.ResponseWriter, form url.Values, result string) bool {
	fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>", form.Get("Action"), result)
	return true
}

// stack returns nil if there is no stack shop-dev.
func (a *account) stack() *types.Stack {
	found, err := a.stacks.DescribeStacks(a.t.Context(), &cloudformation.DescribeStacksInput{StackName: aws.String("shop-dev")})
	if awsaccount.IsNoStack(err) {
		return nil
	}
	return &must(found, err).Stacks[0]
}

func (a *account) template() string {
	return *must(a.stacks.GetTemplate(a.t.Context(), &cloudformation.GetTemplateInput{StackName: aws.String("shop-dev")})).TemplateBody
}

// createStack deploys shop-dev as another tool would.
func (a *account) createStack(body string) {
	must(a.stacks.CreateStack(a.t.Context(), &cloudformation.CreateStackInput{StackName: aws.String("shop-dev"), TemplateBody: &body}))
}

func (a *account) buckets() (names []string) {
	for _, bucket := range must(a.objects.ListBuckets(a.t.Context(), nil)).Buckets {
		names = append(names, *bucket.Name)
	}
	return names
}

// keys returns those of every version and delete marker in the only bucket that have the text.
func (a *account) keys(text string) (keys []string) {
	listed := must(a.objects.ListObjectVersions(a.t.Context(), &s3.ListObjectVersionsInput{Bucket: &a.buckets()[0]}))
	for _, version := range listed.Versions {
		keys = append(keys, *version.Key)
	}
	for _, marker := range listed.DeleteMarkers {
		keys = append(keys, *marker.Key)
	}
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.Contains(key, text) })
}
