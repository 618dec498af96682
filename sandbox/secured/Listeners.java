import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hive.metastore.TUGIBasedProcessor;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore;
import org.apache.hadoop.hive.metastore.api.ThriftHiveMetastore.Iface;
import org.apache.hadoop.hive.shims.ShimLoader;
import org.apache.hadoop.hive.thrift.HadoopThriftAuthBridge;
import org.apache.hadoop.hive.thrift.TUGIContainingTransport;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.server.TThreadPoolServer;
import org.apache.thrift.transport.*;
import org.apache.thrift.transport.layered.TFramedTransport;

/**
 * Listeners put together from Hive's own transports and processors, as HiveMetaStore does it. They
 * hand each call to the sandbox's metastore, where Trino sees its effect, and log who made it.
 * Arguments: that metastore's port, the service principal and the keystore's password.
 */
public class Listeners {
  private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();
  private static final StringJoiner PORTS = new StringJoiner(",", "{", "}");
  private static int metastorePort;
  private static String password;

  public static void main(String[] args) throws Exception {
    metastorePort = Integer.parseInt(args[0]);
    password = args[2];
    UserGroupInformation.setConfiguration(new Configuration());
    var bridge = ShimLoader.getHadoopThriftAuthBridge().createServer("hive.keytab", args[1]);

    open("plain", plain(), false);
    open("framed", plain(), true);
    open("tls", tls(), false);
    open("tls-framed", tls(), true);
    kerberized("authentication", plain(), bridge, "auth");
    kerberized("integrity", plain(), bridge, "auth-int");
    kerberized("privacy", plain(), bridge, "auth-conf");
    kerberized("tls-privacy", tls(), bridge, "auth-conf");
    System.out.println(PORTS);
  }

  private static TServerSocket plain() throws Exception {
    return new TServerSocket(new InetSocketAddress(LOOPBACK, 0));
  }

  private static TServerSocket tls() throws Exception {
    var parameters = new TSSLTransportFactory.TSSLTransportParameters();
    parameters.setKeyStore("server.p12", password);
    return TSSLTransportFactory.getServerSocket(0, 0, LOOPBACK, parameters);
  }

  private static void open(String name, TServerSocket socket, boolean framed) throws Exception {
    var withUser = new TUGIContainingTransport.Factory();
    var transports =
        new TTransportFactory() {
          @Override
          public TTransport getTransport(TTransport inner) throws TTransportException {
            return withUser.getTransport(framed ? new TFramedTransport(inner) : inner);
          }
        };
    var processor = new TUGIBasedProcessor<>(handler(name));
    serve(name, socket, arguments(socket).transportFactory(transports).processor(processor));
  }

  private static void kerberized(
      String name, TServerSocket socket, HadoopThriftAuthBridge.Server bridge, String level)
      throws Exception {
    var sasl = Map.of("javax.security.sasl.qop", level);
    var processor = bridge.wrapProcessor(new ThriftHiveMetastore.Processor<>(handler(name)));
    var transports = bridge.createTransportFactory(sasl);
    serve(name, socket, arguments(socket).transportFactory(transports).processor(processor));
  }

  private static TThreadPoolServer.Args arguments(TServerSocket socket) {
    return new TThreadPoolServer.Args(socket).protocolFactory(new TBinaryProtocol.Factory());
  }

  private static void serve(String name, TServerSocket socket, TThreadPoolServer.Args arguments) {
    new Thread(new TThreadPoolServer(arguments)::serve).start();
    PORTS.add("\"" + name + "\":" + socket.getServerSocket().getLocalPort());
  }

  private static Iface handler(String name) {
    return (Iface)
        Proxy.newProxyInstance(
            Iface.class.getClassLoader(),
            new Class<?>[] {Iface.class},
            (proxy, method, arguments) -> {
              if (method.getName().equals("set_ugi")) {
                // The processor takes the user from this reply, as the metastore's own already has.
                return new ArrayList<>(List.of(arguments[0]));
              }
              String user = UserGroupInformation.getCurrentUser().getShortUserName();
              log(name + " " + user + " " + method.getName() + " " + arguments[0]);
              try (TSocket socket = new TSocket(LOOPBACK.getHostAddress(), metastorePort)) {
                socket.open();
                var client = new ThriftHiveMetastore.Client(new TBinaryProtocol(socket));
                return method.invoke(client, arguments);
              } catch (InvocationTargetException e) {
                throw e.getCause();
              }
            });
  }

  private static synchronized void log(String line) throws Exception {
    Files.writeString(
        Path.of("calls.log"), line + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
  }
}
