import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryForever;

/** Takes a server and a path. Does each line of its input, "lock" or "unlock", and then repeats the line. */
public class CuratorPeer {
    public static void main(String[] args) throws Exception {
        CuratorFramework client = CuratorFrameworkFactory.builder().connectString(args[0]).sessionTimeoutMs(4000)
                .defaultData("peer-1".getBytes()).retryPolicy(new RetryForever(100)).build();
        client.start();
        InterProcessMutex mutex = new InterProcessMutex(client, args[1]);
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        for (String order; (order = orders.readLine()) != null; ) {
            if (order.equals("lock")) {
                mutex.acquire();
            } else {
                mutex.release();
            }
            System.out.println(order);
        }
    }
}
