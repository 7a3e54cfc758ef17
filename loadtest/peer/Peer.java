import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.camel.Exchange;
import org.apache.camel.builder.RouteBuilder;
import org.apache.camel.main.Main;
import org.apache.camel.model.RouteDefinition;

/**
 * A Kafka-to-HTTP route in Apache Camel. The load test starts and stops the route over HTTP, so
 * that one warm JVM serves every round.
 */
public class Peer {
  private static Main camel;
  private static ExecutorService senders;

  public static void main(String[] arguments) throws IOException {
    var control = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 0);
    control.createContext("/", Peer::obey);
    control.start();
  }

  /** Stops the route, and starts the one that the request's body describes, if it does. */
  private static void obey(HttpExchange call) throws IOException {
    var status = 200;
    var reply = "ok";
    try {
      var settings = new Properties();
      settings.load(call.getRequestBody());
      stop();
      if (!settings.isEmpty()) {
        start(settings);
      }
    } catch (Exception error) {
      error.printStackTrace();
      status = 500;
      reply = error.toString();
    }
    var body = reply.getBytes(StandardCharsets.UTF_8);
    call.sendResponseHeaders(status, body.length);
    call.getResponseBody().write(body);
    call.close();
  }

  private static void stop() {
    if (camel != null) {
      camel.stop();
      camel = null;
    }
    if (senders != null) {
      senders.shutdownNow();
      senders = null;
    }
  }

  private static void start(Properties settings) {
    var threads = Integer.parseInt(settings.getProperty("senders"));
    senders = threads == 0 ? null : Executors.newFixedThreadPool(threads);
    camel = new Main();
    // Else the HTTP client sleeps for a second on a 429, before the route's error handler sees it.
    camel.addProperty("camel.component.http.automaticRetriesDisabled", "true");
    camel.configure().withShutdownTimeout(2);
    camel.configure().withStreamCachingEnabled(false);
    camel.configure().addRoutesBuilder(new RouteBuilder() {
      @Override
      public void configure() {
        errorHandler(defaultErrorHandler().maximumRedeliveries(-1).redeliveryDelay(10));
        RouteDefinition route = from(source(settings));
        if (senders == null) {
          route.to(sink(settings));
        } else {
          // A batch is committed only once all of its records are sent.
          route.split(body()).executorService(senders)
              .process(part -> part.getIn().setBody(part.getIn().getBody(Exchange.class).getIn().getBody()))
              .to(sink(settings));
        }
      }
    });
    camel.start();
  }

  private static String source(Properties settings) {
    return "kafka:" + settings.getProperty("topic")
        + "?brokers=" + settings.getProperty("brokers")
        + "&groupId=" + settings.getProperty("group")
        + "&consumersCount=" + settings.getProperty("consumers")
        + "&maxPollRecords=" + settings.getProperty("batch")
        + "&batching=" + (senders != null)
        + "&autoOffsetReset=earliest&heartbeatIntervalMs=200&sessionTimeoutMs=6000&pollTimeoutMs=200"
        + "&valueDeserializer=org.apache.kafka.common.serialization.ByteArrayDeserializer";
  }

  private static String sink(Properties settings) {
    return settings.getProperty("url")
        + "?httpMethod=POST&skipRequestHeaders=true&skipResponseHeaders=true&copyHeaders=false"
        + "&connectionsPerRoute=6000&maxTotalConnections=6000";
  }
}
