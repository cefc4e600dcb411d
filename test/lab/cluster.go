package lab

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// A Lab is one etcd, and the API servers that share it.
type Lab struct {
	Dir         string
	Certificate Certificate

	etcdURL string

	mu        sync.Mutex
	processes []*Process
}

// Start runs etcd in a new temporary directory.
func Start() (_ *Lab, err error) {
	l := &Lab{}
	if l.Dir, err = os.MkdirTemp("", "fleetloop-lab-"); err != nil {
		return nil, err
	}
	if err := l.startEtcd(); err != nil {
		l.Stop()
		return nil, err
	}
	return l, nil
}

func (l *Lab) startEtcd() (err error) {
	if l.Certificate, err = NewCertificate(); err != nil {
		return err
	}
	client, clientErr := FreeAddress()
	peer, peerErr := FreeAddress()
	if err := errors.Join(clientErr, peerErr, os.WriteFile(l.file("tls.crt"), l.Certificate.PEM, 0o600), os.WriteFile(l.file("tls.key"), l.Certificate.KeyPEM, 0o600)); err != nil {
		return err
	}
	l.etcdURL = "http://" + client
	etcd, err := l.Run("etcd", "etcd", "--data-dir", l.file("etcd"), "--unsafe-no-fsync", "--log-level=error",
		"--listen-client-urls", l.etcdURL, "--advertise-client-urls", l.etcdURL, "--listen-peer-urls", "http://"+peer)
	if err != nil {
		return err
	}
	return etcd.await(func() bool { return answers(http.DefaultClient, l.etcdURL+"/health") })
}

// Run starts a tool that ends with the lab. name is for its log.
func (l *Lab) Run(name, tool string, args ...string) (*Process, error) {
	process, err := StartProcess(tool, l.file(name+".log"), args...)
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.processes = append(l.processes, process)
	}
	return process, err
}

// Stop ends every process and removes the directory.
func (l *Lab) Stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, process := range l.processes {
		process.Stop()
	}
	_ = os.RemoveAll(l.Dir) // it is under the temporary directory anyway
}

func (l *Lab) file(name string) string { return filepath.Join(l.Dir, name) }

func answers(client *http.Client, url string) bool {
	reply, err := client.Get(url)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK
}

// A Cluster is a real API server with no controllers and no nodes.
type Cluster struct {
	Name    string
	Address string
	// Tokens are both an administrator's.
	Tokens [2]string
	// Kubeconfig is a file that reaches it directly.
	Kubeconfig string
	Client     dynamic.Interface

	lab    *Lab
	server *Process
}

// StartClusters starts an API server for each name, side by side.
func (l *Lab) StartClusters(names ...string) ([]*Cluster, error) {
	clusters := make([]*Cluster, len(names))
	var group errgroup.Group
	for i, name := range names {
		clusters[i] = &Cluster{Name: name, Tokens: [2]string{rand.Text(), rand.Text()}, Kubeconfig: l.file(name + ".kubeconfig"), lab: l}
		group.Go(clusters[i].create)
	}
	return clusters, group.Wait()
}

func (c *Cluster) create() (err error) {
	if c.Address, err = FreeAddress(); err != nil {
		return err
	}
	tokens := fmt.Sprintf("%s,admin,1,system:masters\n%s,admin2,2,system:masters\n", c.Tokens[0], c.Tokens[1])
	if err := errors.Join(os.WriteFile(c.lab.file(c.Name+".tokens"), []byte(tokens), 0o600), WriteKubeconfig(c.Kubeconfig, c.Context(c.Name))); err != nil {
		return err
	}
	if c.Client, err = dynamic.NewForConfig(c.config()); err != nil {
		return err
	}
	return c.Start()
}

func (c *Cluster) config() *rest.Config {
	return &rest.Config{
		Host: "https://" + c.Address, BearerToken: c.Tokens[0], QPS: -1, WarningHandler: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{CAData: c.lab.Certificate.PEM},
	}
}

// Start runs the API server again after [Cluster.Stop], with its data.
func (c *Cluster) Start() error {
	_, port, _ := net.SplitHostPort(c.Address)
	l := c.lab
	client, err := rest.HTTPClientFor(c.config())
	if err != nil {
		return err
	}
	c.server, err = l.Run(c.Name, "kube-apiserver",
		"--etcd-servers="+l.etcdURL, "--etcd-prefix=/"+c.Name,
		"--bind-address=127.0.0.1", "--secure-port="+port, "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file="+l.file("tls.crt"), "--tls-private-key-file="+l.file("tls.key"),
		"--token-auth-file="+l.file(c.Name+".tokens"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+l.file("tls.crt"), "--service-account-signing-key-file="+l.file("tls.key"),
		"--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged",
		// With this it dials a Service's endpoints, of which there are none, and never its address.
		"--enable-aggregator-routing",
		// These wait for controllers that are not running.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
	)
	if err != nil {
		return err
	}
	return c.server.await(func() bool {
		return answers(client, "https://"+c.Address+"/readyz") && answers(client, "https://"+c.Address+"/api/v1/namespaces/default")
	})
}

// Stop kills the API server.
func (c *Cluster) Stop() { c.server.Stop() }

// Kubectl runs the real kubectl against the cluster, and returns its stdout.
func (c *Cluster) Kubectl(stdin string, args ...string) (string, error) {
	path, err := Tool("kubectl")
	if err != nil {
		return "", err
	}
	cmd := exec.Command(path, append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", c.lab.file("kubectl-cache")}, args...)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}

// A Context is one entry of a kubeconfig.
type Context struct {
	Name    string
	Cluster clientcmdapi.Cluster
	User    clientcmdapi.AuthInfo
}

// Context returns a direct way to the cluster, under a name.
func (c *Cluster) Context(name string) Context {
	return Context{
		Name: name, User: clientcmdapi.AuthInfo{Token: c.Tokens[0]},
		Cluster: clientcmdapi.Cluster{Server: "https://" + c.Address, CertificateAuthorityData: c.lab.Certificate.PEM},
	}
}

// WriteKubeconfig replaces the file in one step, so that no reader sees half of it.
func WriteKubeconfig(path string, contexts ...Context) error {
	config := clientcmdapi.NewConfig()
	for _, c := range contexts {
		config.Clusters[c.Name], config.AuthInfos[c.Name] = &c.Cluster, &c.User
		config.Contexts[c.Name] = &clientcmdapi.Context{Cluster: c.Name, AuthInfo: c.Name}
	}
	if len(contexts) > 0 {
		config.CurrentContext = contexts[0].Name
	}
	if err := clientcmd.WriteToFile(*config, path+".new"); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
