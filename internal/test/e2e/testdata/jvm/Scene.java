package shop;

import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URI;
import java.sql.DriverManager;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Stages one cause of lag in two consumer threads, prints "ready", and ends when its input does. */
public class Scene {
    interface Work { void run() throws Exception; }

    static final Object stock = new Object(), prices = new Object();
    static final ReentrantLock ledger = new ReentrantLock();
    static final CountDownLatch arrived = new CountDownLatch(2);
    static final List<Thread> threads = new ArrayList<>();
    static volatile Object sink;

    public static void main(String[] args) throws Exception {
        String scene = args[0];
        ServerSocket silent = new ServerSocket(0, 8, InetAddress.getLoopbackAddress());
        String address = "127.0.0.1:" + silent.getLocalPort();
        start("housekeeping", () -> Thread.sleep(Long.MAX_VALUE));
        if (scene.equals("monitor") || scene.equals("reentrant")) {
            start("cache-refresh", () -> refresh(address));
            awaitRead(threads.get(1));
        }
        for (int i = 0; i < 2; i++) {
            boolean first = i == 0;
            if (scene.equals("idle")) {
                start("worker-" + i, () -> OrderConsumer.loop(args[1], args[2], null));
            } else if (scene.equals("database")) {
                start("worker-" + i, () -> OrderConsumer.loop(args[1], args[2], () -> save(address)));
            } else {
                start("ConsumeMessageThread_" + i, () -> handle(scene, address, first));
            }
        }
        if (scene.equals("database") || scene.equals("http")) {
            for (Thread t : threads.subList(1, 3)) {
                awaitRead(t);
                arrived.countDown();
            }
        }
        arrived.await();
        if (scene.matches("monitor|reentrant|deadlock|sleep")) {
            for (Thread t : threads) {
                while (t.getName().startsWith("Consume") && (t.getState() == Thread.State.RUNNABLE
                        || scene.equals("deadlock") && t.getState() != Thread.State.BLOCKED)) {
                    Thread.sleep(10);
                }
            }
        }
        Thread.sleep(300);
        System.out.println("ready");
        System.in.read();
        silent.close();
        Runtime.getRuntime().halt(0);
    }

    /** Waits until a thread reads from the server that never answers. */
    static void awaitRead(Thread t) throws Exception {
        while (Arrays.stream(t.getStackTrace()).noneMatch(f -> f.getClassName().endsWith("NioSocketImpl") && f.getMethodName().equals("read"))) {
            Thread.sleep(50);
        }
    }

    static void start(String name, Work work) {
        Thread t = new Thread(() -> {
            try {
                work.run();
            } catch (Exception e) {
                e.printStackTrace();
                System.out.println("failed");
                Runtime.getRuntime().halt(1);
            }
        }, name);
        threads.add(t);
        t.start();
    }

    static void handle(String scene, String address, boolean first) throws Exception {
        if (scene.equals("http")) {
            reserve(address);
        } else if (scene.equals("deadlock")) {
            transfer(first ? stock : prices, first ? prices : stock);
        }
        arrived.countDown();
        switch (scene) {
            case "sleep": backOff(); break;
            case "monitor": count(); break;
            case "reentrant": book(); break;
            case "busy": if (first) { hash(); } else { new java.util.concurrent.SynchronousQueue<>().take(); } break;
            case "gc": if (first) { hoard(); } break;
            default: throw new IllegalArgumentException(scene);
        }
    }

    static void backOff() throws Exception { Thread.sleep(3_600_000); }

    static void count() { synchronized (stock) { sink = stock; } }

    static void book() { ledger.lock(); }

    static void hash() { for (long h = 1; ; h = h * 31 + 7) { sink = h == 0 ? stock : prices; } }

    static void reserve(String address) throws Exception { URI.create("http://" + address + "/stock").toURL().openStream().read(); }

    static void save(String address) throws Exception {
        DriverManager.getConnection("jdbc:postgresql://" + address + "/shop?sslmode=disable&connectTimeout=0&user=shop");
    }

    static void refresh(String address) throws Exception {
        ledger.lock();
        synchronized (stock) {
            reserve(address);
        }
    }

    static void transfer(Object from, Object to) throws Exception {
        synchronized (from) {
            arrived.countDown();
            arrived.await();
            synchronized (to) { sink = to; }
        }
    }

    /** Keeps most of a 64 MB heap alive, and replaces it without end. */
    static void hoard() {
        byte[][] kept = new byte[420_000][];
        for (int i = 0; ; i = (i + 1) % kept.length) { kept[i] = new byte[100]; }
    }
}

class OrderConsumer {
    static void loop(String broker, String topic, Scene.Work onRecord) throws Exception {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", broker);
        settings.put("group.id", java.util.UUID.randomUUID().toString());
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.metrics.push", "false");
        try (KafkaConsumer<String, String> consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(Collections.singleton(topic));
            while (true) {
                if (!consumer.poll(Duration.ofMinutes(10)).isEmpty()) {
                    if (onRecord != null) {
                        onRecord.run();
                    }
                    Scene.arrived.countDown();
                }
            }
        }
    }
}
