//go:build linux

package e2e

import (
	"database/sql"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	sdk "github.com/aws/aws-sdk-go-v2/service/lambdamicrovms"
	"github.com/aws/aws-sdk-go-v2/service/lambdamicrovms/types"
	_ "modernc.org/sqlite"

	"github.com/sandpit/sandpit/internal/testkit"
	"github.com/sandpit/sandpit/internal/testkit/fleet"
)

const invalid, notFound = "ValidationException", "ResourceNotFoundException"

// wantVersionDirs checks nothing of a fleet, whose bucket is swept later.
func (p *project) wantVersionDirs(want int) {
	p.t.Helper()
	if dirs, _ := filepath.Glob(filepath.Join(p.Home, "serve", "*", "versions", "*")); len(dirs) != want && !fleet.StandsIn() {
		p.t.Errorf("%d versions have files, want %d", len(dirs), want)
	}
}

func TestLifeOfAnImage(t *testing.T) {
	p := newProject(t, sandboxWith())
	uri := p.newBucket().putProbe(nil)
	s := p.serve()
	api, ctx, image := s.api, s.ctx, imageARNs+"shop"
	one, two := aws.String("1.0"), aws.String("2.0")

	input := imageInput("shop", uri)
	input.ClientToken, input.Tags, input.EnvironmentVariables = aws.String("once"), map[string]string{"team": "a"}, map[string]string{"EDITION": "first"}
	input.Hooks = &types.Hooks{
		Port:              aws.Int32(8080),
		MicrovmImageHooks: &types.MicrovmImageHooks{Ready: types.HookStateEnabled},
		MicrovmHooks:      &types.MicrovmHooks{Run: types.HookStateEnabled, RunTimeoutInSeconds: aws.Int32(30)},
	}
	created := testkit.Must(api.CreateMicrovmImage(ctx, input))(t)
	if created.State != types.MicrovmImageStateCreating || *created.ImageArn != image || *created.ImageVersion != "1.0" ||
		created.LatestActiveImageVersion != nil || *created.Resources[0].MinimumMemoryInMiB != 2048 || *created.BaseImageVersion != "3.0" {
		t.Errorf("created %+v", created)
	}
	if again := testkit.Must(api.CreateMicrovmImage(ctx, input))(t); !again.CreatedAt.Equal(*created.CreatedAt) {
		t.Error("the same client token made another image")
	}
	refused(t, failure(api.CreateMicrovmImage(ctx, imageInput("shop", uri))), invalid, "A MicroVM image with the name 'shop' already exists in this account")
	s.settled(image, types.MicrovmImageStateCreated)

	first := s.launch(image)
	if state := first.State(); state.Env["EDITION"] != "first" || len(state.Hooks) != 2 || state.Host != *first.launched.Endpoint ||
		!regexp.MustCompile(`^[0-9a-f-]{36}\.vm\.test$`).MatchString(state.Host) {
		t.Errorf("the first version's MicroVM: %+v", state)
	}
	builds := testkit.Must(api.ListMicrovmImageBuilds(ctx, &sdk.ListMicrovmImageBuildsInput{ImageIdentifier: &image, ImageVersion: aws.String("1")}))(t).Items
	if len(builds) != 2 || *builds[0].ChipsetGeneration != "4" || builds[1].BuildState != types.BuildStateSuccessful {
		t.Fatalf("the builds are %+v", builds)
	}
	build := testkit.Must(api.GetMicrovmImageBuild(ctx, &sdk.GetMicrovmImageBuildInput{ImageIdentifier: &image, ImageVersion: one, BuildId: builds[1].BuildId}))(t)
	if *build.SnapshotBuild.MemorySnapshotSizeInBytes < 1<<20 || *build.SnapshotBuild.CodeInstallSizeInBytes < 1<<20 {
		t.Errorf("the sizes are %+v", build.SnapshotBuild)
	}
	deleteVersion := func(version *string) error {
		return failure(api.DeleteMicrovmImageVersion(ctx, &sdk.DeleteMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: version}))
	}
	refused(t, deleteVersion(one), invalid, "This is the last version. Please delete the entire image")

	updated := testkit.Must(api.UpdateMicrovmImage(ctx, updateInput(image, uri, map[string]string{"EDITION": "second"})))(t)
	if *updated.ImageVersion != "2.0" || *updated.LatestActiveImageVersion != "1.0" || updated.Hooks != nil {
		t.Errorf("updated %+v", updated)
	}
	s.settled(image, types.MicrovmImageStateUpdated)
	second, pinned := s.launch(image), s.launchWith(&sdk.RunMicrovmInput{ImageIdentifier: &image, ImageVersion: one})
	if got := second.State().Env["EDITION"] + " " + pinned.State().Env["EDITION"]; got != "second first" {
		t.Errorf("the latest and the pinned version say %s", got)
	}
	ofTwo := testkit.Must(api.ListMicrovms(ctx, &sdk.ListMicrovmsInput{ImageIdentifier: &image, ImageVersion: two}))(t).Items
	if len(ofTwo) != 1 || *ofTwo[0].MicrovmId != *second.id {
		t.Errorf("version 2.0 has the MicroVMs %+v", ofTwo)
	}

	testkit.Must(api.UpdateMicrovmImageVersion(ctx, &sdk.UpdateMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: two, Status: types.MicrovmImageVersionStatusInactive}))(t)
	refused(t, failure(api.RunMicrovm(ctx, &sdk.RunMicrovmInput{ImageIdentifier: &image, ImageVersion: two})),
		notFound, "No active version found for MicroVM image "+image+" and version 2.0")
	versions := testkit.Must(api.ListMicrovmImageVersions(ctx, &sdk.ListMicrovmImageVersionsInput{ImageIdentifier: &image}))(t).Items
	if len(versions) != 2 || versions[0].Status != types.MicrovmImageVersionStatusInactive || second.State().Requests != 2 {
		t.Errorf("the versions are %+v", versions)
	}

	refused(t, deleteVersion(two), invalid, "Cannot delete microvm image version with running microvms.")
	second.terminate()
	second.endReason()
	testkit.Check(t, deleteVersion(two))
	s.settled(image, types.MicrovmImageStateUpdated)
	refused(t, failure(api.GetMicrovmImageVersion(ctx, &sdk.GetMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: two})),
		notFound, "MicroVM image version not found: "+image+", version: 2.0")
	p.wantVersionDirs(1)

	testkit.Must(api.TagResource(ctx, &sdk.TagResourceInput{Resource: &image, Tags: map[string]string{"b": "2", "c": "3"}}))(t)
	testkit.Must(api.UntagResource(ctx, &sdk.UntagResourceInput{Resource: &image, TagKeys: []string{"c", "team"}}))(t)
	tags := testkit.Must(api.ListTags(ctx, &sdk.ListTagsInput{Resource: &image}))(t).Tags
	if !maps.Equal(tags, map[string]string{"b": "2"}) || !maps.Equal(tags, s.settled(image, types.MicrovmImageStateUpdated).Tags) {
		t.Errorf("the tags are %v", tags)
	}

	deletion := &sdk.DeleteMicrovmImageInput{ImageIdentifier: &image}
	refused(t, failure(api.DeleteMicrovmImage(ctx, deletion)), invalid, "Cannot delete microvm image with running microvms.")
	for _, vm := range []*microVM{first, pinned} {
		vm.terminate()
		vm.endReason()
	}
	testkit.Must(api.DeleteMicrovmImage(ctx, deletion))(t)
	testkit.Eventually(t, "the image and its spares are gone", func() bool {
		return errorCode(failure(api.GetMicrovmImage(ctx, &sdk.GetMicrovmImageInput{ImageIdentifier: &image}))) == notFound && len(p.guests()) == 0
	})
	p.wantVersionDirs(0)
	if first.endReason() != "Success." {
		t.Error("its MicroVM cannot be read")
	}
}

func TestFailedBuilds(t *testing.T) {
	p := newProject(t, sandboxWith())
	b := p.newBucket()
	b.objects.Store("text.zip", []byte("no zip"))
	s := p.serve()
	crashing := imageInput("crash", b.putProbe(nil))
	crashing.EnvironmentVariables = map[string]string{"CRASH": "no database"}
	tests := []struct {
		input     *sdk.CreateMicrovmImageInput
		reason    string
		onVersion bool
	}{
		{imageInput("bucket", "s3://gone/app.zip"), "The S3 bucket does not exist.", true},
		{imageInput("key", "s3://artifacts/absent.zip"), "The S3 object does not exist.", true},
		{imageInput("unlisted", "s3://private/app.zip"), "Access to the S3 object was denied.", true},
		{imageInput("text", "s3://artifacts/text.zip"), "The code artifact is not a valid zip file.", true},
		{imageInput("escape", b.put("escape.zip", map[string]string{"Dockerfile": "", "../out": ""})), `The code artifact has the path "../out", which leaves its root.`, true},
		{imageInput("step", b.put("step.zip", map[string]string{"Dockerfile": "FROM scratch\nCOPY absent /\nCMD [\"/absent\"]"})), "The container image build failed.", false},
		{crashing, "The app exited with code 3 before it was ready", false},
	}
	for _, tt := range tests {
		testkit.Must(s.api.CreateMicrovmImage(s.ctx, tt.input))(t)
	}
	for _, tt := range tests {
		image, one := imageARNs+*tt.input.Name, aws.String("1.0")
		failed := s.settled(image, types.MicrovmImageStateCreateFailed)
		version := testkit.Must(s.api.GetMicrovmImageVersion(s.ctx, &sdk.GetMicrovmImageVersionInput{ImageIdentifier: &image, ImageVersion: one}))(t)
		build := testkit.Must(s.api.ListMicrovmImageBuilds(s.ctx, &sdk.ListMicrovmImageBuildsInput{ImageIdentifier: &image, ImageVersion: one}))(t).Items[0]
		if aws.ToString(build.StateReason) != tt.reason || (version.StateReason != nil) != tt.onVersion ||
			version.State != types.MicrovmImageVersionStateFailed || aws.ToString(failed.LatestFailedImageVersion) != "1.0" {
			t.Errorf("%s: the build says %q, and the version %s, %q", image, aws.ToString(build.StateReason), version.State, aws.ToString(version.StateReason))
		}
		refused(t, failure(s.api.RunMicrovm(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: &image})), notFound, "No active version found for MicroVM image "+image)
	}
	source := "--local"
	if fleet.StandsIn() {
		source = "--endpoint=" + s.endpoint
	}
	testkit.Contains(t, p.succeed("logs", source, "--image", "crash"), "no database")
	p.wantVersionDirs(0)

	// The filter comes after the page is cut, and "bucket" is the oldest.
	page := testkit.Must(s.api.ListMicrovmImages(s.ctx, &sdk.ListMicrovmImagesInput{NameFilter: aws.String("uck"), MaxResults: aws.Int32(6)}))(t)
	rest := testkit.Must(s.api.ListMicrovmImages(s.ctx, &sdk.ListMicrovmImagesInput{NameFilter: aws.String("uck"), NextToken: page.NextToken}))(t)
	if len(page.Items) != 0 || page.NextToken == nil || len(rest.Items) != 1 || rest.NextToken != nil {
		t.Errorf("the pages are %+v and %+v", page, rest)
	}

	step := imageARNs + "step"
	testkit.Must(s.api.UpdateMicrovmImageVersion(s.ctx, &sdk.UpdateMicrovmImageVersionInput{ImageIdentifier: &step, ImageVersion: aws.String("1.0"), Status: types.MicrovmImageVersionStatusActive}))(t)
	refused(t, failure(s.api.RunMicrovm(s.ctx, &sdk.RunMicrovmInput{ImageIdentifier: &step})), notFound, "No image build found for MicroVM image "+step+" and version 1.0")
}

func TestRecordsOutlastTheServer(t *testing.T) {
	p := newProject(t, sandboxWith())
	uri := p.newBucket().putProbe(nil)
	s := p.serve()
	image := s.createImage(imageInput("kept", uri))
	survivor := s.launch(image)
	startID := survivor.State().StartID

	// This one's build never ends, which also shows the lock on a busy image.
	stuck := imageInput("stuck", uri)
	stuck.Hooks = &types.Hooks{Port: aws.Int32(1), MicrovmImageHooks: &types.MicrovmImageHooks{Ready: types.HookStateEnabled, ReadyTimeoutInSeconds: aws.Int32(3600)}}
	busy := *testkit.Must(s.api.CreateMicrovmImage(s.ctx, stuck))(t).ImageArn
	refused(t, failure(s.api.UpdateMicrovmImage(s.ctx, updateInput(busy, uri, nil))), invalid, "Cannot update MicroVM Image in its current state: "+busy)
	refused(t, failure(s.api.DeleteMicrovmImage(s.ctx, &sdk.DeleteMicrovmImageInput{ImageIdentifier: &busy})), invalid, "Cannot delete MicroVM image in its current state: "+busy)
	testkit.Check(t, s.Cmd.Process.Kill())
	_ = s.Wait()

	s = p.serve()
	survivor.server, survivor.Client = s, s.endpoints
	s.settled(busy, types.MicrovmImageStateCreateFailed)
	if survivor.State().StartID != startID || s.launch(image).State().StartID != startID {
		t.Error("the MicroVM or the snapshot was not kept")
	}
	p.wantVersionDirs(1)
	testkit.Check(t, s.Interrupt())

	edit := func(statement string) {
		db := testkit.Must(sql.Open("sqlite", filepath.Join(p.Home, "serve", "gvisor", "records.db")))(t)
		defer db.Close()
		testkit.Must(db.Exec(statement))(t)
	}
	edit(`UPDATE records SET record = replace(record, '"runtime":"gvisor-', '"runtime":"older-')`)
	s = p.serve()
	if s.launch(image).State().StartID != startID {
		t.Error("the snapshot of an earlier release was not kept")
	}
	s.printed("Build it again", 1)
	testkit.Check(t, s.Interrupt())

	edit("PRAGMA user_version = 99")
	testkit.Contains(t, p.fail("serve", "--no-auth", "--listen", "127.0.0.1:0"), "a newer sandpit wrote it")
}

func TestRefusalsInAWSWords(t *testing.T) {
	p := newProject(t, sandboxWith())
	uri := p.newBucket().putProbe(nil)
	s := p.serve()
	api, ctx, absent := s.api, s.ctx, imageARNs+"absent"
	image := s.createImage(imageInput("shop", uri))
	vm := s.launch(image)

	create := func(change func(*sdk.CreateMicrovmImageInput)) error {
		input := imageInput("other", uri)
		change(input)
		return failure(api.CreateMicrovmImage(ctx, input))
	}
	get := func(identifier string, options ...func(*sdk.Options)) error {
		return failure(api.GetMicrovmImage(ctx, &sdk.GetMicrovmImageInput{ImageIdentifier: &identifier}, options...))
	}
	run := func(input sdk.RunMicrovmInput) error { return failure(api.RunMicrovm(ctx, &input)) }
	shell := func(id *string) error {
		return failure(api.CreateMicrovmShellAuthToken(ctx, &sdk.CreateMicrovmShellAuthTokenInput{MicrovmIdentifier: id, ExpirationInMinutes: aws.Int32(1)}))
	}
	inIreland := func(o *sdk.Options) { o.Region = "eu-west-1" }
	mixed := s.launchWith(&sdk.RunMicrovmInput{
		ImageIdentifier: &image, ClientToken: aws.String("used"), IngressNetworkConnectors: []string{managedConnector("ALL_INGRESS"), managedConnector("SHELL_INGRESS")},
	})
	const denied, caller = "AccessDeniedException", "User: arn:aws:iam::000000000000:root is not authorized to perform"
	foreign := "arn:aws:lambda:us-east-1:111122223333:microvm-image:shop"

	for _, tt := range []struct {
		err           error
		code, message string
	}{
		{get("shop"), invalid, "Invalid ARN format: shop"},
		{get(absent), notFound, "MicroVMImage not found for MicroVMImageID: " + absent},
		{get(baseImage), denied, caller + " this operation"},
		{get(foreign), denied, caller + ": lambda:GetMicrovmImage on resource: " + foreign},
		{get(image, inIreland), notFound, "MicroVMImage not found for MicroVMImageID: " + image},
		{failure(api.GetMicrovm(ctx, &sdk.GetMicrovmInput{MicrovmIdentifier: vm.id}, inIreland)), notFound, "MicroVM not found: " + *vm.id},
		{failure(api.DeleteMicrovmImage(ctx, &sdk.DeleteMicrovmImageInput{ImageIdentifier: &absent})), notFound, "MicroVM image not found: " + absent},
		{failure(api.ListTags(ctx, &sdk.ListTagsInput{Resource: &absent})), notFound, "MicroVMImage not found for MicroVMImageID: " + absent},
		{run(sdk.RunMicrovmInput{ImageIdentifier: aws.String("local")}), invalid, "Malformed ARN - doesn't start with 'arn:'"},
		{run(sdk.RunMicrovmInput{ImageIdentifier: &image, ClientToken: aws.String("used")}), invalid, "The provided clientToken was used with different request parameters."},
		{run(sdk.RunMicrovmInput{ImageIdentifier: &image, IngressNetworkConnectors: []string{"HTTP_INGRESS"}}), invalid, "Malformed network connector ARN: HTTP_INGRESS"},
		{run(sdk.RunMicrovmInput{ImageIdentifier: &image, EgressNetworkConnectors: []string{managedConnector("NO_EGRESS")}}),
			invalid, managedConnector("NO_EGRESS") + " is not an egress network connector."},
		{shell(vm.id), invalid, "Shell access requires SHELL_INGRESS network connector to be configured on the MicroVM."},
		{shell(mixed.id), invalid, "ALL_INGRESS cannot be combined with other ingress network connectors; use HTTP_INGRESS and/or SHELL_INGRESS instead"},
		{create(func(in *sdk.CreateMicrovmImageInput) { in.BaseImageVersion = aws.String("99") }),
			invalid, "No managed MicroVM Image with arn " + baseImage + " and version 99 is available"},
		{create(func(in *sdk.CreateMicrovmImageInput) {
			in.CodeArtifact = &types.CodeArtifactMemberUri{Value: "https://example.com/a.zip"}
		}),
			invalid, "CodeArtifact URI must be a valid S3 URI in the format: s3://<bucket>/<key>"},
		{create(func(in *sdk.CreateMicrovmImageInput) { in.EnvironmentVariables = map[string]string{"AWS_REGION": "x"} }),
			invalid, "Environment variable key 'AWS_REGION' is reserved"},
		{create(func(in *sdk.CreateMicrovmImageInput) {
			in.Resources = []types.Resources{{MinimumMemoryInMiB: aws.Int32(3000)}}
		}),
			invalid, "The requested memory size of 3000 MiB is not supported by base MicroVM image " + baseImage + ". Supported memory sizes in MiB are: [512, 1024, 2048, 4096, 8192]."},
	} {
		refused(t, tt.err, tt.code, tt.message)
	}
	if items := testkit.Must(api.ListMicrovms(ctx, &sdk.ListMicrovmsInput{}, inIreland))(t).Items; len(items) > 0 {
		t.Errorf("another region lists %+v", items)
	}
	closed := s.launchWith(&sdk.RunMicrovmInput{ImageIdentifier: &image, IngressNetworkConnectors: []string{managedConnector("NO_INGRESS")}})
	if response, _ := closed.Do(http.MethodGet, "/state", ""); response.StatusCode != http.StatusForbidden {
		t.Errorf("with NO_INGRESS the endpoint answers %s", response.Status)
	}

	bases := testkit.Must(api.ListManagedMicrovmImages(ctx, &sdk.ListManagedMicrovmImagesInput{}))(t).Items
	versions := testkit.Must(api.ListManagedMicrovmImageVersions(ctx, &sdk.ListManagedMicrovmImageVersionsInput{ImageIdentifier: bases[0].ImageArn}))(t).Items
	if *bases[0].ImageArn != baseImage || len(versions) != 4 || *versions[0].ImageVersion != "3" {
		t.Errorf("the base is %s, with %+v", *bases[0].ImageArn, versions)
	}

	// The SDK hides the wire's nulls and refuses some bad input itself.
	wire := testkit.App{T: t, Client: http.DefaultClient, URL: s.endpoint + "/2025-09-09"}
	testkit.Contains(t, wire.Must(http.MethodGet, "/microvms/"+*vm.id, ""), `"idlePolicy":null`, `"stateReason":null`, `"terminatedAt":null`, `"maximumDurationInSeconds":28800`)
	testkit.Contains(t, wire.Must(http.MethodGet, "/microvm-images/"+image, ""), `"tags":{}`, `"latestFailedImageVersion":null`)
	testkit.Contains(t, wire.Must(http.MethodGet, "/microvm-images/"+image+"/versions/1.0", ""), `"tags":null`, `"logging":null`, `"hooks":null`)
	response, body := wire.Do(http.MethodPost, "/microvm-images", `{"name":"x"}`)
	const missing = "Value null at '%s' failed to satisfy constraint: Member must not be null"
	testkit.Contains(t, response.Header.Get("X-amzn-ErrorType")+body, "ValidationException:http://",
		fmt.Sprintf("3 validation errors detected: "+missing+"; "+missing+"; "+missing, "baseImageArn", "codeArtifact", "buildRoleArn"))
	_, body = wire.Do(http.MethodGet, "/microvms?nextToken=garbled", "")
	testkit.Contains(t, body, `{"message":null}`)
}

func TestDevHasImagesToo(t *testing.T) {
	p := newProject(t, sandboxWith("minimumMemory: 512"))
	uri := p.newBucket().putProbe(nil)
	dev := p.dev("--spares", "1")
	version := testkit.Must(dev.api.GetMicrovmImageVersion(dev.ctx, &sdk.GetMicrovmImageVersionInput{ImageIdentifier: aws.String("local"), ImageVersion: aws.String("1.0")}))(t)
	if *version.ImageArn != imageARNs+"shop-app-dev" || *version.Resources[0].MinimumMemoryInMiB != 512 {
		t.Errorf("the sandbox's version is %+v", version)
	}
	made := dev.createImage(imageInput("made", uri))
	if got := dev.launch(made).State().Env["AWS_LAMBDA_MICROVM_IMAGE_NAME"]; got != "made" {
		t.Errorf("the image made through the API launched %s", got)
	}
}
