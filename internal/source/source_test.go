package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fleetloop/fleetloop/internal/secrets"
	"github.com/fleetloop/fleetloop/test/lab"
)

type files = map[string]string

// A fixture is a real repository, and the options that reach it.
type fixture struct {
	*testing.T
	repo    *lab.Repo
	options Options
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	repo, err := lab.NewRepo(t.TempDir())
	f := &fixture{T: t, repo: repo}
	f.check(err)
	f.options = Options{URL: repo.Bare, CacheDir: t.TempDir(), Secrets: secrets.Dir(t.TempDir()), Timeout: time.Minute}
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) git(args ...string) string {
	f.Helper()
	out, err := f.repo.Git(args...)
	f.check(err)
	return out
}

func (f *fixture) push(content string) string {
	f.Helper()
	commit, err := f.repo.Push(content, files{"dir/file": content})
	f.check(err)
	return commit
}

func (f *fixture) setSecrets(git files) {
	f.check(lab.WriteFiles(filepath.Join(string(f.options.Secrets), "git"), git))
}

func (f *fixture) serveHTTP(certificate *lab.Certificate, password string) *lab.GitServer {
	server, err := f.repo.ServeHTTP(certificate, password)
	f.check(err)
	f.Cleanup(server.Close)
	f.options.URL = server.URL
	return server
}

func (f *fixture) serveSSH() *lab.SSHServer {
	server, err := f.repo.ServeSSH()
	f.check(err)
	f.Cleanup(server.Close)
	f.options.URL = server.URL
	f.setSecrets(files{"identity": server.Identity, "known_hosts": server.KnownHosts})
	return server
}

func (f *fixture) open() *Repo {
	f.Helper()
	repo, err := Open(f.options)
	f.check(err)
	f.Cleanup(func() { _ = repo.Close() })
	return repo
}

func (f *fixture) wantFetch(repo *Repo, content string) *Snapshot {
	f.Helper()
	snapshot, err := repo.Fetch(f.Context())
	f.check(err)
	if got, err := snapshot.Files.ReadFile("dir/file"); string(got) != content {
		f.Fatalf("got %q, %v, want %q", got, err, content)
	}
	return snapshot
}

func (f *fixture) wantError(repo *Repo, part string) string {
	f.Helper()
	_, err := repo.Fetch(f.Context())
	if err == nil || !strings.Contains(err.Error(), part) {
		f.Fatalf("got %v, want an error with %q", err, part)
	}
	return err.Error()
}

func TestEveryKindOfRefOverEveryTransport(t *testing.T) {
	for name, serve := range map[string]func(*fixture){
		"bare path": func(*fixture) {},
		"checkout":  func(f *fixture) { f.options.URL = "file://" + f.repo.Work },
		"http":      func(f *fixture) { f.serveHTTP(nil, "") },
		"ssh":       func(f *fixture) { f.serveSSH() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			serve(f)
			f.wantError(f.open(), "push a commit first")
			first := f.push("first")
			f.git("tag", "light")
			f.git("tag", "both")
			f.push("second")
			f.git("tag", "-a", "-m", "annotated", "annotated")
			f.git("branch", "both")
			f.git("checkout", "-b", "side")
			side := f.push("side")
			f.git("checkout", "main")
			f.push("head")
			f.git("push", "origin", "--tags", "refs/heads/both")
			for ref, content := range map[string]string{
				"": "head", "main": "head", "side": "side", "light": "first", "annotated": "second",
				"refs/tags/both": "first", "refs/heads/both": "second", side: "side", first[:8]: "first",
			} {
				f.options.Ref = ref
				if got := f.wantFetch(f.open(), content).First; got != first {
					t.Errorf("the first commit of %q is %s, want %s", ref, got, first)
				}
			}
			for ref, part := range map[string]string{"both": "both a branch and a tag", "nope": `no branch or tag "nope"`, "0123456789": "no branch or tag holds that commit"} {
				f.options.Ref = ref
				f.wantError(f.open(), part)
			}
		})
	}
}

func TestHTTPSNeedsItsCAAndPasswordAndNeverQuotesIt(t *testing.T) {
	f := newFixture(t)
	f.push("content")
	certificate, err := lab.NewCertificate()
	f.check(err)
	f.serveHTTP(&certificate, "the-right-one")
	repo := f.open()
	f.wantError(repo, "put the server's CA in git/ca.crt")
	f.setSecrets(files{"ca.crt": "not PEM"})
	f.wantError(repo, "holds no PEM certificate")
	f.setSecrets(files{"ca.crt": string(certificate.PEM), "username": "me\n", "password": "the-wrong-one\n"})
	if text := f.wantError(repo, "check git/username and git/password"); strings.Contains(text, "wrong-one") || strings.Contains(text, "bWU6dGhl") {
		t.Errorf("the error quotes the password: %s", text)
	}
	f.setSecrets(files{"password": "the-right-one\n"})
	f.wantFetch(repo, "content")

	f.setSecrets(files{"username": lab.Removed, "password": lab.Removed})
	f.options.URL = strings.Replace(f.options.URL, "://", "://me:the-right-one@", 1)
	if repo = f.open(); strings.Contains(repo.String(), "right-one") {
		t.Errorf("the address shows the password: %s", repo)
	}
	f.wantFetch(repo, "content")
}

func TestSSHIsStrict(t *testing.T) {
	f := newFixture(t)
	f.push("content")
	other, server := f.serveSSH(), f.serveSSH()
	repo := f.open()
	host, _, _ := strings.Cut(server.KnownHosts, " ")
	_, otherKey, _ := strings.Cut(other.KnownHosts, " ")
	for _, c := range []struct {
		secrets files
		want    string
	}{
		{files{"known_hosts": lab.Removed}, "git/known_hosts"},
		{files{"known_hosts": other.KnownHosts}, "key is unknown"},
		{files{"known_hosts": host + " " + otherKey}, "key mismatch"},
		{files{"known_hosts": server.KnownHosts, "identity": other.Identity}, "refused the key in git/identity"},
	} {
		f.setSecrets(c.secrets)
		f.wantError(repo, c.want)
	}
}

func TestSilentServerTimesOut(t *testing.T) {
	f := newFixture(t)
	f.serveSSH()
	listener, err := lab.Listen()
	f.check(err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = io.Copy(io.Discard, conn) }()
		}
	}()
	for _, scheme := range []string{"http", "ssh"} {
		f.options.URL, f.options.Timeout = scheme+"://"+listener.Addr().String()+"/fleet.git", 200*time.Millisecond
		f.wantError(f.open(), "did not answer in time")

		f.options.Timeout = time.Hour
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		if _, err := f.open().Fetch(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", scheme, err)
		}
	}
}

func TestFetchesAreIncremental(t *testing.T) {
	f := newFixture(t)
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	f.check(lab.WriteFiles(f.repo.Work, files{"noise": string(noise)}))
	f.push("first")
	server := f.serveHTTP(nil, "")
	repo := f.open()
	f.wantFetch(repo, "first")
	f.check(repo.Close())

	repo = f.open()
	server.Sent.Store(0)
	if f.wantFetch(repo, "first"); server.Sent.Load() != 0 {
		t.Errorf("an unchanged repository sent %d bytes", server.Sent.Load())
	}
	f.push("second")
	if f.wantFetch(repo, "second"); server.Sent.Load() > 2000 {
		t.Errorf("one small commit sent %d bytes", server.Sent.Load())
	}
}

func TestDamagedCacheHealsItself(t *testing.T) {
	overwrite := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			content, err := os.ReadFile(path)
			return errors.Join(err, os.Remove(path), os.WriteFile(path, change(content), 0o600))
		}
	}
	scramble := overwrite(func(content []byte) []byte {
		for i := len(content) / 3; i < len(content); i++ {
			content[i] ^= 0x5a
		}
		return content
	})
	for name, c := range map[string]struct {
		pattern string
		damage  func(string) error
	}{
		"pack gone":       {"repo/objects/pack/*.pack", os.Remove},
		"pack cut":        {"repo/objects/pack/*.pack", overwrite(func(content []byte) []byte { return content[:len(content)/2] })},
		"pack scrambled":  {"repo/objects/pack/*.pack", scramble},
		"index scrambled": {"repo/objects/pack/*.idx", scramble},
		"config":          {"repo/config", scramble},
		"refs":            {"repo/refs/fetched/tip", scramble},
		"state":           {"state.json", scramble},
		"everything":      {"*", os.RemoveAll},
		"its directory":   {"", os.RemoveAll},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.push("first")
			f.serveHTTP(nil, "")
			repo := f.open()
			f.wantFetch(repo, "first")
			paths, _ := filepath.Glob(filepath.Join(repo.cache.dir, c.pattern))
			if len(paths) == 0 {
				t.Fatal("nothing to damage")
			}
			for _, path := range paths {
				f.check(c.damage(path))
			}
			f.push("second")
			f.wantFetch(repo, "second")
			f.check(repo.Close())
			f.wantFetch(f.open(), "second")
		})
	}
}

func TestMissingTreeIsAnErrorAndNotASmallerSnapshot(t *testing.T) {
	f := newFixture(t)
	f.push("content")
	tree := f.git("rev-parse", "HEAD:dir")
	f.check(os.Remove(filepath.Join(f.repo.Work, ".git/objects", tree[:2], tree[2:])))
	f.options.URL = f.repo.Work
	f.wantError(f.open(), "tree "+tree)
}

func TestDiskUseIsBoundedAndNamedCommitsOutliveAForcePush(t *testing.T) {
	f := newFixture(t)
	base := f.push("base")
	f.serveHTTP(nil, "")
	repo := f.open()
	var commits []string
	for i := range maxPacks + 3 {
		f.git("reset", "--hard", base)
		commits = append(commits, f.push(fmt.Sprint(i)))
		f.wantFetch(repo, fmt.Sprint(i))
		if i == 0 {
			f.check(repo.Keep(map[string][]string{"offline": commits}))
		}
		f.check(repo.Keep(map[string][]string{"offline": nil}))
	}
	if packs := repo.cache.packs(); packs > 5 {
		t.Errorf("the cache has %d packs", packs)
	}
	f.check(repo.Close())
	repo = f.open()
	if kept, err := repo.At(commits[0]); err != nil || kept.Parent != base || !repo.Descends(commits[0], base) || repo.Descends(base, commits[0]) {
		t.Errorf("the named commit: %+v, %v", kept, err)
	}
	if _, err := repo.At(commits[1]); !errors.Is(err, ErrUnknownCommit) {
		t.Errorf("a commit that nothing names: %v", err)
	}
}

func TestCommitAndCheckoutReadTheSame(t *testing.T) {
	f := newFixture(t)
	f.check(lab.WriteFiles(f.repo.Work, files{"a b/é.yaml": "plain", "Icon\r": "", "lfs": "version https://git-lfs.github.com/spec/v1\noid sha256:00\n"}))
	for link, target := range map[string]string{"dir/link": "../a b/é.yaml", "folder": "a b", "out": "../served", "absolute": f.repo.Bare, "loop": "loop"} {
		f.check(errors.Join(os.MkdirAll(filepath.Join(f.repo.Work, "dir"), 0o755), os.Symlink(target, filepath.Join(f.repo.Work, link))))
	}
	f.git("init", "module")
	f.git("-C", "module", "-c", "user.name=lab", "-c", "user.email=lab@example.com", "commit", "--allow-empty", "-m", "empty")
	f.push("content")
	onDisk, within, err := Dir(filepath.Join(f.repo.Work, "dir"))
	if err != nil || within != "dir" {
		t.Fatalf("got %q, %v", within, err)
	}
	for _, tree := range []Files{onDisk, f.wantFetch(f.open(), "content").Files} {
		for name, want := range map[string]string{
			"dir/link": "plain", "folder/é.yaml": "plain", "folder/../dir/file": "content", "dir/file/below": fs.ErrNotExist.Error(),
			"../served": "outside the repository", "out/fleet.git/HEAD": "outside the repository", "absolute/HEAD": "outside the repository",
			"loop": "form a loop", "lfs": "Git LFS pointer", "module/x.yaml": "Git submodule",
		} {
			if content, err := tree.ReadFile(name); !strings.Contains(fmt.Sprint(string(content), err), want) {
				t.Errorf("%s: got %q, %v, want %q", name, content, err, want)
			}
		}
	}
}

func TestFileOverTheLimitMattersOnlyToItsReader(t *testing.T) {
	f := newFixture(t)
	f.check(errors.Join(os.WriteFile(filepath.Join(f.repo.Work, "huge"), nil, 0o600), os.Truncate(filepath.Join(f.repo.Work, "huge"), maxFileSize+1)))
	f.push("content")
	if _, err := f.wantFetch(f.open(), "content").Files.ReadFile("huge"); err == nil || !strings.Contains(err.Error(), "larger than 64 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestCommitOverTheLimitIsRefused(t *testing.T) {
	f := newFixture(t)
	f.push(strings.Repeat("x", 100_000))
	// Each level holds the one below twice.
	for tree, level := f.git("rev-parse", "HEAD:"), 0; level < 14; level++ {
		f.git("read-tree", "--empty")
		f.git("read-tree", "--prefix=a/", tree)
		f.git("read-tree", "--prefix=b/", tree)
		tree = f.git("write-tree")
	}
	f.git("commit", "--message", "large")
	f.git("push")
	f.serveHTTP(nil, "")
	f.wantError(f.open(), "more than 1024 MiB, the limit")
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"git@host:org/fleet.git": "ssh host:22", "ssh://git@host:2222/fleet": "ssh host:2222", "ssh://git@[::1]/fleet": "ssh [::1]:22",
		"git://host/fleet": "use https, http, ssh", "https://me:p%zz@host/fleet": "not a valid URL", "ssh://git:pw@host/fleet": "use a key",
	} {
		a, err := parseAddress(text)
		if got := fmt.Sprint(a.protocol, " ", a.hostPort, " ", err); !strings.Contains(got, want) || strings.Contains(got, "p%zz") {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
